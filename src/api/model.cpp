#include <algorithm>

#include "api/model_state.h"
#include "api/tuning.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/batches.h"
#include "ir/bind.h"
#include "ir/symbols.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "passes/tokens/ragged.h"
#include "plan/trial.h"
#include "quench/sources.h"
#include "runtime/graph_file.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

TensorInfo info_of(const std::string& name, const Type& type) {
  TensorInfo info = {name, type.dtype, {}};
  for (const Dim& size : type.shape) {
    if (size.is_constant()) {
      info.shape.emplace_back(size.constant());
    } else {
      info.shape.emplace_back(to_string(size));
    }
  }
  return info;
}

Bindings requested_sizes(const Graph& graph, const Sizes& sizes) {
  std::set<std::string> symbols;
  std::map<std::string, const Input*> inputs;
  for (const Node* node : graph.inputs()) {
    inputs[node->as<Input>()->name] = node->as<Input>();
    for (const Dim& size : node->as<Input>()->shape) size.collect_symbols(symbols);
  }
  Bindings bindings;
  for (const auto& [symbol, size] : sizes.dims) {
    if (!symbols.contains(symbol)) {
      fail(ErrorCode::kInvalidArgument, "--dim names {}, but {}", quote(symbol),
           symbols.empty() ? "the model has no open sizes"
                           : "the model's open sizes are " + join(symbols, ", ", std::identity()));
    }
    bindings[symbol] = size;
  }
  for (const auto& [name, shape] : sizes.shapes) {
    if (!inputs.contains(name)) {
      fail(ErrorCode::kInvalidArgument, "--shape names {}, but the model's inputs are {}",
           quote(name), join(inputs, ", ", [](const auto& entry) { return quote(entry.first); }));
    }
    const Shape& declared = inputs[name]->shape;
    for (size_t axis = 0; axis < std::min(shape.size(), declared.size()); ++axis) {
      if (const std::string* symbol = declared[axis].symbol_name())
        bindings.emplace(*symbol, shape[axis]);
    }
    if (shape.size() != declared.size() || evaluate(declared, bindings) != shape) {
      fail(ErrorCode::kInvalidArgument,
           "--shape gives {} the shape {}, which conflicts with {} or another option", quote(name),
           to_string(shape), to_string(declared));
    }
  }
  return bindings;
}

Target target_of(const ModelFile& file, const std::filesystem::path& path) {
  if (!file.target.starts_with("cuda:")) return {file.target};
  try {
    return target_named(file.target);
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidModel, "{}: {}", quote(path.string()), error.what());
  }
}

}  // namespace

std::optional<DeviceCandidates> planned_candidates(const Model::State& state, const Step& step,
                                                   const Bindings& sizes) {
  try {
    return ranked_candidates(*state.plan.accelerator, step, sizes, state.choices);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    return std::nullopt;
  }
}

StepInfo describe_chosen(const Model::State& state, const Step& step, const Bindings& sizes,
                         int threads) {
  if (!state.plan.accelerator) {
    const int64_t rows = step.definition->program.space.rows.evaluate(sizes);
    return describe_step(step, step.candidates[state.choices.find(step, rows, threads)].name,
                         sizes);
  }
  const std::optional<DeviceCandidates> planned = planned_candidates(state, step, sizes);
  const DeviceCandidates ranked = planned.value_or(DeviceCandidates());
  if (planned && ranked.empty() && !is_idle(step, sizes))
    return describe_step(step, step.candidates[0].name, sizes);
  StepInfo info = describe_step(step, ranked.empty() ? "none" : ranked[0]->name, sizes);
  info.device = "cuda";
  return info;
}

std::unique_ptr<Backend> backend_of(const Model& model) {
  const ModelFile& file = model.state().file;
  const Accelerator* device = model.state().plan.accelerator.get();
  const bool is_absent = device != nullptr && !device->obstacle().empty();
  return is_absent ? backend_for_absent(target_named(file.target), file.precision)
                   : backend_for({}, model.device(), file.precision);
}

Bindings sizes_for(const Model& model, std::span<const Tensor> inputs, int threads) {
  const Plan& plan = model.state().plan;
  Bindings sizes = bind_symbols(plan.graph, inputs);
  Bindings all = sizes;
  assume_run_time_sizes(plan.graph, 0, all);
  if (all.size() == sizes.size()) return sizes;
  const bool cannot_run = plan.accelerator && !plan.accelerator->obstacle().empty();
  const Plan on_host =
      cannot_run ? lower(graph_to_run(model.state().file, *backend_of(model)), *local_backend())
                 : Plan();
  Runner runner(cannot_run ? on_host : plan, model.state().choices, threads);
  try {
    run_trial(runner, inputs, [&](const StepRun& run) {
      sizes.insert(run.sizes().begin(), run.sizes().end());
      run.run();
    });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
  }
  assume_run_time_sizes(plan.graph, 0, sizes);
  return sizes;
}

std::vector<TensorInfo> describe_inputs(const Graph& graph) {
  std::vector<TensorInfo> infos;
  for (const Node* node : graph.inputs())
    infos.push_back(info_of(node->as<Input>()->name, graph.type(node->output)));
  return infos;
}

Graph graph_to_run(const ModelFile& file, const Backend& backend) {
  if (file.ragged.empty()) return file.graph;
  return skip_padding(file.graph, file.ragged, backend.token_multiple()).graph;
}

Model make_model(ModelFile file, Plan plan, Bindings example_sizes,
                 std::vector<std::filesystem::path> sources) {
  auto state = std::make_shared<Model::State>(Model::State{
      std::move(file), std::move(plan), {}, {}, std::move(example_sizes), std::move(sources)});
  const Choices& choices = state->file.choices;
  if (choices.machine == state->plan.machine) {
    state->choices = choices;
  } else if (!choices.entries.empty()) {
    state->notes.push_back(fmt::format("it was tuned on {}, so here it uses the default kernels",
                                       quote(choices.machine)));
  }
  if (state->file.quant != "none" && state->file.target == "cpu:dot" && !state->plan.accelerator &&
      target_named("cpu").chain_bounded) {
    state->notes.emplace_back(
        "it was compiled for cpu:dot; compiled for this CPU, its 8-bit products would be faster");
  }
  return Model(std::move(state));
}

void refuse_frozen_inputs(const Model& model, const Record& record) {
  for (const auto& [name, tensor] : record) {
    if (std::ranges::count(model.state().file.frozen_inputs, name) == 0) continue;
    fail(ErrorCode::kInvalidInput,
         "input {} has an initializer, so it was compiled as a constant\nleave it out, or keep it "
         "an input by compiling with --shape {}={}",
         quote(name), name,
         join(tensor.shape(), "x", [](int64_t size) { return std::to_string(size); }));
  }
}

std::vector<Tensor> inputs_for(const Model& model, const Record& record) {
  refuse_frozen_inputs(model, record);
  return data::inputs_from(record, model.state().plan.graph);
}

StepInfo describe_step(const Step& step, std::string kernel, const Bindings& bindings) {
  const Program& program = step.definition->program;
  StepInfo info = {.kernel = std::move(kernel),
                   .ops = summary_of(program),
                   .precision = precision_name(program),
                   .rows = program.space.rows.evaluate(bindings),
                   .columns = program.space.columns.evaluate(bindings),
                   .macs = count_macs(program).evaluate(bindings)};
  const auto note = [](std::vector<std::string>& names, const std::string& name) {
    if (!name.empty() && std::ranges::find(names, name) == names.end()) names.push_back(name);
  };
  for (const Source& source : step.sources) {
    note(info.sources, source.node);
    note(info.modules, source.module);
  }
  return info;
}

Model Model::load(const std::filesystem::path& path, std::string_view device) {
  ModelFile file = is_graph_file(path) ? ModelFile{read_graph_file(path), "cpu", "none", {}}
                                       : read_model_file(path);
  const std::unique_ptr<Backend> backend =
      backend_for(target_of(file, path), device, file.precision, file.kernels);
  Plan plan = with_context([&] { return quote(path.string()); },
                           [&] { return lower(graph_to_run(file, *backend), *backend); });
  return make_model(std::move(file), std::move(plan), {}, files_of_model(path));
}

bool Model::is_compiled_file(const std::filesystem::path& path) {
  return is_model_file(path) || is_graph_file(path);
}

size_t Model::save(const std::filesystem::path& path) const {
  // A .qnch may be saved over the one that it was loaded from.
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored) && !is_model_file(path))
    refuse_to_replace(state_->sources, path);
  ModelFile file = state_->file;
  if (file.kernels.empty()) file.kernels = kernels_to_store(*this);
  return write_model_file(path, file);
}

std::vector<TensorInfo> Model::inputs() const { return describe_inputs(state_->file.graph); }

std::vector<Tensor> Model::converted_inputs(const Record& inputs) const {
  refuse_frozen_inputs(*this, inputs);
  return data::inputs_from(inputs, state_->plan.graph, false);
}

std::vector<TensorInfo> Model::outputs() const {
  const Graph& graph = state_->file.graph;
  std::vector<TensorInfo> infos;
  for (const GraphOutput& output : graph.outputs)
    infos.push_back(info_of(output.name, graph.type(output.value)));
  return infos;
}

const std::string& Model::target() const { return state_->file.target; }
const std::string& Model::ragged() const { return state_->file.ragged; }
const std::string& Model::quant() const { return state_->file.quant; }
std::string Model::device() const {
  return state_->plan.accelerator ? state_->plan.accelerator->name() : "cpu";
}
const std::string& Model::machine() const { return state_->plan.machine; }
const std::vector<std::string>& Model::notes() const { return state_->notes; }

Record Model::sample_inputs(const Sizes& sizes) const {
  const Graph& graph = state_->file.graph;
  const std::vector<const Node*> nodes = graph.inputs();
  Record record;
  for (const Tensor& tensor :
       quench::sample_inputs(graph, sample_sizes(graph, requested_sizes(graph, sizes)))) {
    record.push_back({nodes[record.size()]->as<Input>()->name, tensor});
  }
  return record;
}

std::vector<StepInfo> Model::steps(const Record& inputs, int threads) const {
  const Plan& plan = state_->plan;
  if (threads == 0) threads = available_threads();
  const Bindings sizes = sizes_for(*this, inputs_for(*this, inputs), threads);
  const std::optional<Parts> parts = parts_of(plan, sizes);
  std::vector<StepInfo> infos;
  for (const Step* step : all_steps(plan)) {
    infos.push_back(describe_chosen(*state_, *step, sizes, threads));
    if (parts) infos.back().kernel = describe_chosen(*state_, *step, parts->sizes, threads).kernel;
  }
  return infos;
}

}  // namespace quench
