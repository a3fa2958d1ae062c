#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "files.h"
#include "quench/explain.h"

namespace quench::cli {
namespace {

Json shape_json(const TensorInfo& info) {
  Json shape = Json::array();
  for (const auto& size : info.shape)
    std::visit([&](const auto& value) { shape.push_back(value); }, size);
  return shape;
}

Json tensors_json(const std::vector<TensorInfo>& infos) {
  Json list = Json::array();
  for (const TensorInfo& info : infos)
    list.push_back(
        {{"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", shape_json(info)}});
  return list;
}

Json model_json(const Model& model, const Record& inputs, const std::vector<StepInfo>& steps) {
  Json object = {{"target", model.target()},
                 {"quant", model.quant()},
                 {"machine", model.machine()},
                 {"device", model.device()},
                 {"inputs", tensors_json(model.inputs())},
                 {"outputs", tensors_json(model.outputs())},
                 {"shapes", shapes_json(inputs)},
                 {"steps", Json::array()}};
  for (const StepInfo& step : steps) object["steps"].push_back(step_json(step));
  return object;
}

void print_tensors(std::string_view label, const std::vector<TensorInfo>& infos) {
  for (const TensorInfo& info : infos) {
    std::string shape;
    for (const auto& size : info.shape) {
      shape += std::visit(
          [&](const auto& value) { return fmt::format("{}{}", shape.empty() ? "" : ", ", value); },
          size);
    }
    fmt::print("{:<8}{} {}[{}]\n", label, printable(info.name), name_of(info.dtype), shape);
  }
}

void print_model(const Model& model, const Record& inputs, const std::vector<StepInfo>& steps) {
  fmt::print("model   {} for {}, here on {}\n",
             model.quant() == "none" ? "float" : printable(model.quant()),
             printable(model.target()), model.machine());
  print_tensors("input", model.inputs());
  print_tensors("output", model.outputs());
  fmt::print("\n{} at {}\n", counted(std::ssize(steps), "step"), describe(inputs));
  if (const auto count = std::ranges::count(steps, "cpu", &StepInfo::device);
      model.device() != "cpu") {
    fmt::print("{} on the GPU, and {} on the host\n", std::ssize(steps) - count, count);
  }
  size_t width = std::string_view("kernel").size();
  for (const StepInfo& step : steps) width = std::max(width, step.kernel.size());
  fmt::print("{:>4}  {:<{}}  {:<9}  {:>14}  {:>9}  ops (source)\n", "", "kernel", width,
             "precision", "rows x columns", "MMAC");
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = steps[i];
    const std::vector<std::string>& names = step.modules.empty() ? step.sources : step.modules;
    fmt::print("{:>4}  {:<{}}  {:<9}  {:>14}  {:>9}  {}{}\n", i, step.kernel, width, step.precision,
               fmt::format("{} x {}", step.rows, step.columns),
               step.macs > 0 ? fmt::format("{:.2f}", static_cast<double>(step.macs) / 1e6) : "",
               step.ops, names.empty() ? "" : " (" + printable(names[0]) + ")");
  }
}

void print_explanation(const Explanation& node, const std::vector<StepInfo>& steps) {
  fmt::print("{}{}\n", printable(node.node),
             node.module.empty() ? "" : " in " + printable(node.module));
  for (const size_t i : node.steps)
    fmt::print("  step {}, {}: {}\n", i, steps[i].kernel, steps[i].ops);
  for (const std::string& reason : node.reasons) fmt::print("  {}\n", printable(reason));
}

Json explanation_json(const Explanation& node) {
  return {{"node", node.node},
          {"module", node.module},
          {"steps", node.steps},
          {"reasons", node.reasons}};
}

}  // namespace

void inspect_command(const Arguments& arguments, Console& console) {
  const Model model = open_model(arguments, console);
  const Record inputs = arguments.input.empty() ? generated_inputs(model, arguments)
                                                : Dataset::open(arguments.input).read(0);
  const std::vector<StepInfo> steps = model.steps(inputs, arguments.threads);
  console.end_progress();
  const std::vector<Explanation> nodes =
      arguments.why ? explain(model, *arguments.why) : std::vector<Explanation>();
  if (arguments.json) {
    Json object = model_json(model, inputs, steps);
    for (const Explanation& node : nodes) object["why"].push_back(explanation_json(node));
    return print_json(object);
  }
  if (!arguments.why) print_model(model, inputs, steps);
  for (const Explanation& node : nodes) print_explanation(node, steps);
}

}  // namespace quench::cli
