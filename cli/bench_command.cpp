#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "quench/measure.h"
#include "timed_call.h"

namespace quench::cli {
namespace {

void print_timing(const Model& model, const Timing& timing) {
  fmt::print("median {:.4g} ms, min {:.4g} ms, p90 {:.4g} ms over {} on {} ({:.1f} GMAC/s)\n",
             timing.median_ms, timing.min_ms, timing.p90_ms, counted(timing.runs, "run"),
             model.device() != "cpu" ? model.machine() : counted(timing.threads, "thread"),
             timing.macs > 0 ? static_cast<double>(timing.macs) / timing.median_ms / 1e6 : 0);
  if (timing.sessions > 1) {
    fmt::print("{} sessions at once make {:.4g} runs a second\n", timing.sessions,
               timing.runs_per_second);
  }
  if (timing.host_median_ms)
    fmt::print("with inputs and outputs in the host's memory, {:.4g} ms\n", *timing.host_median_ms);
}

Json timing_json(const Model& model, const Record& inputs, const Timing& timing) {
  Json object = {
      {"median_ms", timing.median_ms}, {"min_ms", timing.min_ms},    {"p90_ms", timing.p90_ms},
      {"runs", timing.runs},           {"threads", timing.threads},  {"macs", timing.macs},
      {"shapes", shapes_json(inputs)}, {"machine", model.machine()}, {"device", model.device()}};
  object["sessions"] = timing.sessions;
  object["runs_per_second"] = timing.runs_per_second;
  if (timing.host_median_ms) object["host_median_ms"] = *timing.host_median_ms;
  return object;
}

}  // namespace

void bench_command(const Arguments& arguments, Console& console) {
  const TimedCall call(arguments, console);
  const BenchmarkOptions options = {arguments.runs, arguments.threads,
                                    static_cast<int>(arguments.sessions.value_or(1))};
  const Timing timing = call.measure([&] { return benchmark(call.model(), call.inputs, options); });
  if (arguments.json) return print_json(timing_json(call.model(), call.inputs, timing));
  print_timing(call.model(), timing);
}

}  // namespace quench::cli
