#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "files.h"
#include "quench/error.h"
#include "quench/measure.h"

namespace quench::cli {
namespace {

Timing time_model(const Model& model, const Record& inputs, const Arguments& arguments) {
  try {
    return benchmark(model, inputs, {arguments.runs, arguments.threads});
  } catch (const Error& error) {
    if (!arguments.input.empty() || error.code() != ErrorCode::kInvalidInput) throw;
    throw Error(
        error.code(),
        fmt::format("{}\nthe inputs were generated; give real ones with --input", error.what()));
  }
}

void print_timing(const Model& model, const Timing& timing) {
  fmt::print("median {:.4g} ms, min {:.4g} ms, p90 {:.4g} ms over {} on {} ({:.1f} GMAC/s)\n",
             timing.median_ms, timing.min_ms, timing.p90_ms, counted(timing.runs, "run"),
             timing.host_median_ms ? model.machine() : counted(timing.threads, "thread"),
             timing.macs > 0 ? static_cast<double>(timing.macs) / timing.median_ms / 1e6 : 0);
  if (timing.host_median_ms)
    fmt::print("with inputs and outputs in the host's memory, {:.4g} ms\n", *timing.host_median_ms);
}

void print_steps(std::span<const StepInfo> steps, std::span<const double> microseconds) {
  size_t width = 0;
  for (const StepInfo& step : steps) width = std::max(width, step.kernel.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    fmt::print("{:>4}  {:>9.1f} us  {:<{}}  {:>14}  {}\n", i, microseconds[i], steps[i].kernel,
               width, fmt::format("{} x {}", steps[i].rows, steps[i].columns), steps[i].ops);
  }
}

Json timing_json(const Model& model, const Record& inputs, const Timing& timing) {
  Json shapes = Json::object();
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  Json object = {{"median_ms", timing.median_ms},
                 {"min_ms", timing.min_ms},
                 {"p90_ms", timing.p90_ms},
                 {"runs", timing.runs},
                 {"threads", timing.threads},
                 {"macs", timing.macs},
                 {"shapes", shapes},
                 {"machine", model.machine()},
                 {"device", model.device()}};
  if (timing.host_median_ms) object["host_median_ms"] = *timing.host_median_ms;
  return object;
}

}  // namespace

void bench_command(const Arguments& arguments, Console& console) {
  Record inputs;
  if (!arguments.input.empty()) {
    const Dataset data = Dataset::open(arguments.input);
    inputs = data.read(0);
    if (data.size() > 1) console.note(fmt::format("timing the first of {} files", data.size()));
  }
  const Model model = open_model(arguments, console);
  if (arguments.input.empty()) inputs = generated_inputs(model, arguments);
  console.note(fmt::format("{}: {}", arguments.input.empty() ? "generated inputs" : "inputs",
                           describe(inputs)));

  const Timing timing = time_model(model, inputs, arguments);
  const std::vector<StepInfo> steps =
      arguments.steps ? model.steps(inputs, arguments.threads) : std::vector<StepInfo>();
  const std::vector<double> microseconds =
      arguments.steps ? time_steps(model, inputs, arguments.threads) : std::vector<double>();
  if (!arguments.json) {
    print_steps(steps, microseconds);
    return print_timing(model, timing);
  }
  Json object = timing_json(model, inputs, timing);
  for (size_t i = 0; i < steps.size(); ++i) {
    object["steps"].push_back({{"kernel", steps[i].kernel},
                               {"ops", steps[i].ops},
                               {"rows", steps[i].rows},
                               {"columns", steps[i].columns},
                               {"microseconds", microseconds[i]}});
  }
  print_json(object);
}

}  // namespace quench::cli
