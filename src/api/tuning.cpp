#include "api/tuning.h"

#include <algorithm>
#include <array>

#include "api/report.h"
#include "api/stage.h"
#include "base/fail.h"
#include "ir/symbols.h"
#include "lower/target.h"
#include "plan/device_steps.h"
#include "runtime/sample_inputs.h"
#include "tune/device_tuner.h"

namespace quench {
namespace {

// A choice holds from half to twice its rows, so with 1 these cover every batch up to 128.
constexpr std::array<int64_t, 3> kBatches = {64, 16, 4};
// What --tune fast allows a whole compilation for a GPU, of which tuning gets at least half.
constexpr double kFastSeconds = 23;
constexpr int64_t kMostInputElements = int64_t{1} << 25;

// None if the model refuses it, or if its inputs would be huge.
std::optional<Bindings> at_batch(const Graph& graph, Bindings sizes, int64_t batch) {
  for (const Node* node : graph.inputs()) {
    const Shape& shape = graph.type(node->output).shape;
    const std::string* symbol = shape.empty() ? nullptr : shape[0].symbol_name();
    if (symbol == nullptr) continue;
    const auto range = std::ranges::find(graph.ranges, *symbol, &SymbolRange::symbol);
    sizes[*symbol] =
        range == graph.ranges.end() ? batch : std::max(range->low, std::min(batch, range->high));
  }
  try {
    for (const Node* node : graph.inputs()) {
      if (product(graph.type(node->output).shape).evaluate(sizes) > kMostInputElements)
        return std::nullopt;
    }
    return sample_sizes(graph, sizes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A GPU's best kernels change with the batch far more than a CPU's do.
std::vector<Bindings> sizes_to_tune(const Graph& graph, const Plan& plan, const Bindings& example) {
  std::vector<Bindings> all = {sample_sizes(graph, example)};
  for (const int64_t batch : kBatches) {
    const std::optional<Bindings> sizes =
        plan.accelerator ? at_batch(graph, all[0], batch) : std::nullopt;
    if (sizes && std::ranges::count(all, *sizes) == 0) all.push_back(*sizes);
  }
  return all;
}

TuningResult run_tuner(const Graph& graph, const Plan& plan, const Bindings& example,
                       const CompileOptions& options, double seconds_spent) {
  TuningOptions tuning = {.threads = options.threads, .progress = begin_stage(options, "tuning")};
  const bool is_max = options.tune == "max";
  if (is_max) {
    tuning.samples = 45;
    tuning.seconds = 60;
  }
  std::vector<std::vector<Tensor>> input_sets;
  for (const Bindings& sizes : sizes_to_tune(graph, plan, example))
    input_sets.push_back(sample_inputs(graph, sizes));
  if (!plan.accelerator) return tune(plan, input_sets[0], tuning);
  tuning.seconds = is_max ? 600 : std::max(kFastSeconds - seconds_spent, kFastSeconds / 2);
  return tune_on_device(plan, input_sets, tuning);
}

// None if the model refuses generated inputs.
std::vector<Bindings> sizes_to_store(const Model& model) {
  const Model::State& state = model.state();
  std::vector<Bindings> all;
  try {
    for (const Bindings& sizes : sizes_to_tune(state.file.graph, state.plan, state.example_sizes)) {
      Bindings with_run_time_sizes = sizes;
      assume_run_time_sizes(state.plan.graph, 0, with_run_time_sizes);
      const bool needs_run = with_run_time_sizes != sizes;
      all.push_back(needs_run ? sizes_for(model, sample_inputs(state.file.graph, sizes), 0)
                              : sizes);
      if (state.choices.entries.empty()) break;
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
  }
  return all;
}

}  // namespace

Choices tune_plan(const Graph& graph, const Plan& plan, const Bindings& example,
                  const CompileOptions& options, double seconds_spent, CompileReport& report) {
  const Accelerator* device = plan.accelerator.get();
  if (device != nullptr && !device->compiler_obstacle().empty()) {
    report.warnings.push_back("no kernels are compiled ahead: " + device->compiler_obstacle());
    return {};
  }
  if (options.tune == "off" || (device != nullptr && !device->obstacle().empty())) return {};
  try {
    const TuningResult result = run_tuner(graph, plan, example, options, seconds_spent);
    report_tuning(result, report);
    return result.choices;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    report.warnings.push_back(fmt::format(
        "the default kernels are kept, as the model does not run on generated inputs: {}",
        error.what()));
  }
  return {};
}

std::vector<KernelImage> kernels_to_store(const Model& model) {
  const Plan& plan = model.state().plan;
  if (!plan.accelerator || !plan.accelerator->compiler_obstacle().empty()) return {};
  DeviceCandidates used;
  for (const Bindings& sizes : sizes_to_store(model)) {
    for (const Step* step : all_steps(plan)) {
      const DeviceCandidates ranked =
          planned_candidates(model.state(), *step, sizes).value_or(DeviceCandidates());
      const size_t count =
          wants_all_candidates() ? ranked.size() : std::min<size_t>(ranked.size(), 1);
      used.insert(used.end(), ranked.begin(), ranked.begin() + count);
    }
  }
  return plan.accelerator->images(used);
}

}  // namespace quench
