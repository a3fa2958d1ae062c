#include <fmt/core.h>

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
  if (!arguments.json) {
    return fmt::print(
        "median {:.4g} ms, min {:.4g} ms, p90 {:.4g} ms over {} on {} ({:.1f} GMAC/s)\n",
        timing.median_ms, timing.min_ms, timing.p90_ms, counted(timing.runs, "run"),
        counted(timing.threads, "thread"),
        timing.macs > 0 ? static_cast<double>(timing.macs) / timing.median_ms / 1e6 : 0);
  }
  Json shapes = Json::object();
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  print_json({{"median_ms", timing.median_ms},
              {"min_ms", timing.min_ms},
              {"p90_ms", timing.p90_ms},
              {"runs", timing.runs},
              {"threads", timing.threads},
              {"macs", timing.macs},
              {"shapes", shapes},
              {"machine", model.machine()}});
}

}  // namespace quench::cli
