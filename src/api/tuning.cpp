#include "api/tuning.h"

#include <algorithm>
#include <array>

#include "api/report.h"
#include "api/stage.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "ir/symbols.h"
#include "lower/target.h"
#include "plan/device_steps.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

// A choice holds from half to twice its rows, so with 1 these cover every batch up to 128.
constexpr std::array<int64_t, 3> kBatches = {64, 16, 4};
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
std::vector<Bindings> sizes_to_tune(const Graph& graph, const Plan& plan) {
  std::vector<Bindings> all = {sample_sizes(graph)};
  for (const int64_t batch : kBatches) {
    const std::optional<Bindings> sizes =
        plan.accelerator ? at_batch(graph, all[0], batch) : std::nullopt;
    if (sizes && std::ranges::count(all, *sizes) == 0) all.push_back(*sizes);
  }
  return all;
}

TuningOptions budget_for(const Plan& plan, const CompileOptions& options) {
  const bool is_max = options.tune == "max";
  TuningOptions tuning = {.threads = options.threads};
  if (is_max) tuning.samples = 45;
  if (is_max || plan.accelerator) tuning.seconds = !plan.accelerator ? 60 : is_max ? 600 : 20;
  return tuning;
}

void tune_at(std::span<const Bindings> all_sizes, const Graph& graph, const Plan& plan,
             const CompileOptions& options, Choices& choices, CompileReport& report) {
  const std::function<void(double)> progress = begin_stage(options, "tuning");
  TuningOptions tuning = budget_for(plan, options);
  const double budget = tuning.seconds;
  const Stopwatch stopwatch;
  for (size_t i = 0; i < all_sizes.size() && stopwatch.seconds() < budget; ++i) {
    // The first two matter most, and compile most of the kernels that the others try.
    tuning.seconds = (budget - stopwatch.seconds()) / (i == 0 && all_sizes.size() > 1 ? 2 : 1);
    tuning.progress = [&](double done) {
      progress((static_cast<double>(i) + done) / static_cast<double>(all_sizes.size()));
    };
    try {
      const TuningResult result = tune(plan, sample_inputs(graph, all_sizes[i]), tuning);
      report_tuning(result, report);
      choices.machine = result.choices.machine;
      std::ranges::copy(result.choices.entries, std::back_inserter(choices.entries));
    } catch (const Error& error) {
      // A larger batch may be more than the model, or the device's memory, can take.
      if (i == 0 || error.code() == ErrorCode::kInternal) throw;
    }
  }
}

// None if the model refuses generated inputs.
std::vector<Bindings> sizes_to_store(const Model& model) {
  const Model::State& state = model.state();
  std::vector<Bindings> all;
  try {
    for (const Bindings& sizes : sizes_to_tune(state.file.graph, state.plan)) {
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

Choices tune_plan(const Graph& graph, const Plan& plan, const CompileOptions& options,
                  CompileReport& report) {
  Choices choices;
  const Accelerator* device = plan.accelerator.get();
  if (device != nullptr && !device->compiler_obstacle().empty()) {
    report.warnings.push_back("no kernels are compiled ahead: " + device->compiler_obstacle());
    return choices;
  }
  if (options.tune == "off" || (device != nullptr && !device->obstacle().empty())) return choices;
  try {
    tune_at(sizes_to_tune(graph, plan), graph, plan, options, choices, report);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    report.warnings.push_back(fmt::format(
        "the default kernels are kept, as the model does not run on generated inputs: {}",
        error.what()));
  }
  return choices;
}

std::vector<KernelImage> kernels_to_store(const Model& model) {
  const Plan& plan = model.state().plan;
  if (!plan.accelerator || !plan.accelerator->compiler_obstacle().empty()) return {};
  DeviceCandidates used;
  for (const Bindings& sizes : sizes_to_store(model)) {
    for (const Step* step : all_steps(plan)) {
      const DeviceCandidates ranked =
          ranked_candidates(*plan.accelerator, *step, sizes, model.state().choices);
      const size_t count =
          wants_all_candidates() ? ranked.size() : std::min<size_t>(ranked.size(), 1);
      used.insert(used.end(), ranked.begin(), ranked.begin() + count);
    }
  }
  return plan.accelerator->compile(used);
}

}  // namespace quench
