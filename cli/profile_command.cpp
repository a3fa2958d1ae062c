#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "quench/explain.h"
#include "quench/profile.h"
#include "timed_call.h"

namespace quench::cli {
namespace {

Json groups_json(std::span<const StepGroup> groups) {
  Json list = Json::array();
  for (const StepGroup& group : groups) {
    list.push_back({{"name", group.name},
                    {"depth", group.depth},
                    {"microseconds", group.microseconds},
                    {"share", group.share},
                    {"macs", group.macs},
                    {"steps", group.steps}});
  }
  return list;
}

Json profile_json(const Profile& profile, const TimedCall& call) {
  Json steps = Json::array();
  for (const StepProfile& step : profile.steps) {
    Json entry = step_json(step.step);
    entry.update({{"kind", step.kind},
                  {"calls", step.calls},
                  {"microseconds", step.microseconds},
                  {"share", step.share},
                  {"bytes", step.bytes},
                  {"gmacs_per_second", step.gmacs_per_second()},
                  {"gigabytes_per_second", step.gigabytes_per_second()},
                  {"share_of_arithmetic", optional_json(step.share_of_arithmetic)},
                  {"share_of_bandwidth", optional_json(step.share_of_bandwidth)}});
    steps.push_back(entry);
  }
  return {{"machine", profile.machine},
          {"device", call.model().device()},
          {"threads", profile.threads},
          {"runs", profile.runs},
          {"shapes", shapes_json(call.inputs)},
          {"median_ms", profile.run_ms},
          {"steps_ms", profile.steps_ms},
          {"ceilings",
           {{"gmacs_per_second", profile.ceilings.gmacs_per_second},
            {"gigabytes_per_second", profile.ceilings.gigabytes_per_second}}},
          {"steps", steps},
          {"modules", groups_json(profile.modules)},
          {"kinds", groups_json(profile.kinds)}};
}

// Tuned as the model is, or it would look slower than it need be.
std::optional<Model> float_model(const Arguments& arguments, const TimedCall& call) {
  const bool is_own_source = !is_compiled(arguments.model) && call.model().quant() != "none";
  if (arguments.against.empty() && !is_own_source) return std::nullopt;
  const std::filesystem::path& path =
      arguments.against.empty() ? arguments.model : arguments.against;
  const std::string device = call.model().device();
  if (is_compiled(path)) return Model::load(path, device);
  CompileOptions options = {.target = device == "cpu" ? "cpu" : "cuda",
                            .device = device,
                            .tune = arguments.compile.tune,
                            .threads = arguments.threads};
  const std::vector<Tensor> inputs = call.model().converted_inputs(call.inputs);
  bool is_open = false;
  for (const TensorInfo& input : call.model().inputs()) {
    const Extents& shape = inputs[options.shapes.size()].shape();
    options.shapes[input.name] = shape;
    for (const auto& size : input.shape) is_open |= std::holds_alternative<std::string>(size);
  }
  for (const TensorInfo& input : inputs_of(path)) {
    if (options.shapes.contains(input.name)) continue;
    throw Error(
        ErrorCode::kInvalidArgument,
        fmt::format(
            "--against has an input \"{}\" that the model lacks; give the model's own source",
            printable(input.name)));
  }
  // The samples are then compared one by one.
  if (call.data || is_open) std::swap(options.shapes, options.example_shapes);
  return compile(path, options).model;
}

void write_page(const Arguments& arguments, const TimedCall& call, Console& console) {
  ReportOptions options = {.title = arguments.model.filename().string(),
                           .reference = float_model(arguments, call),
                           .data = call.data,
                           .mask = arguments.compile.mask,
                           .threads = arguments.threads,
                           .progress = console.progress()};
  options.inputs = call.inputs;
  if (!is_compiled(arguments.model)) options.compiled = call.opened.report;
  write_report(arguments.report, call.model(), options);
}

}  // namespace

void profile_command(const Arguments& arguments, Console& console) {
  if (!arguments.against.empty() && arguments.report.empty())
    throw Error(ErrorCode::kInvalidArgument, "--against is for --report FILE.html");
  check_outputs(arguments);
  const TimedCall call(arguments, console);
  const Trace trace;
  const Profile result = call.measure([&] {
    return profile(call.model(), call.inputs, {arguments.runs, arguments.threads, trace});
  });
  if (!arguments.trace.empty()) trace.write(arguments.trace);
  if (!arguments.report.empty()) write_page(arguments, call, console);
  console.end_progress();
  if (arguments.json) return print_json(profile_json(result, call));
  fmt::print("{}", to_string(result));
}

}  // namespace quench::cli
