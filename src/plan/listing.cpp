#include "plan/listing.h"

#include <fmt/core.h>

#include <map>

#include "base/dtype.h"
#include "base/text.h"
#include "ir/text.h"
#include "plan/memory_plan.h"

namespace quench {
namespace {

using StepNumbers = std::map<const Step*, size_t>;

// As `quench inspect` has them.
StepNumbers number_steps(const Plan& plan) {
  StepNumbers numbers;
  for (const Step* step : all_steps(plan)) numbers.emplace(step, numbers.size());
  return numbers;
}

std::string op_text(const Op& op) {
  return print_op(op, [](const Tensor& /*tensor*/) { return 0; });
}

std::string operand_text(const Operand& operand, const Node& step) {
  return fmt::format("%{} as {}{} strides {} offset {}", step.inputs[operand.input],
                     name_of(operand.dtype), to_string(operand.access.shape),
                     to_string(operand.access.strides), to_string(operand.access.offset));
}

std::string action_text(const Instruction& instruction, const Node& step) {
  if (const auto* load = std::get_if<Load>(&instruction.action)) {
    return "load " + operand_text(load->operand, step) +
           (load->indirection ? " through " + operand_text(load->indirection->indices, step) : "");
  }
  if (std::holds_alternative<Accumulator>(instruction.action)) return "accumulator";
  const Op* op = std::get_if<Op>(&instruction.action);
  return (op != nullptr ? op_text(*op) : "repeat") + " on " +
         join(instruction.arguments, ", ", [](int index) { return fmt::format("r{}", index); });
}

std::string program_text(const Step& step, const Node& node, size_t number) {
  const Program& program = step.definition->program;
  std::string text = fmt::format("step {}: {} over {} x {}, from {}\n", number, kind_of(program),
                                 to_string(program.space.rows), to_string(program.space.columns),
                                 label_of(step.sources));
  if (program.anchor) {
    text += fmt::format("  {}\n", op_text(program.anchor->op));
    for (const Operand& operand : program.anchor->operands)
      text += fmt::format("    {}\n", operand_text(operand, node));
  }
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    text += fmt::format("  r{} = {} : {}{}\n", i, action_text(instruction, node),
                        name_of(instruction.dtype), instruction.per_row ? " per row" : "");
  }
  for (size_t i = 0; i < program.stores.size(); ++i)
    text += fmt::format("  store r{} to %{}\n", program.stores[i], node.output + i);
  return text + "\n";
}

// Calls visit(plan, segment) in the order of all_steps().
template <class Visit>
void for_each_segment(const Plan& plan, const Visit& visit) {
  for (const Segment& segment : plan.segments) {
    visit(plan, segment);
    for (const Plan& body : segment.bodies) for_each_segment(body, visit);
  }
}

std::string segment_text(const Plan& plan, const Segment& segment, const Bindings& sizes,
                         const StepNumbers& numbers) {
  const MemoryPlan memory = plan_memory(plan, segment, sizes);
  const auto number = [&](size_t step) {
    return step < plan.steps.size() ? std::to_string(numbers.at(&plan.steps[step])) : "end";
  };
  std::string text = fmt::format(
      "\nsteps {} to {}: {} bytes of the shared arena, and {} kept\n"
      "{:>7}  {:<5}  {:>12}  {:>12}  {:<18}  type and source\n",
      number(segment.first_step), number(segment.end_step - 1), memory.arena_bytes,
      memory.kept_bytes, "value", "in", "offset", "bytes", "steps");
  for (size_t i = 0; i < memory.places.size(); ++i) {
    const MemoryPlan::Place& place = memory.places[i];
    const Type& type = plan.graph.type(place.value);
    const size_t buffers = segment.buffers.size();
    const std::string life =
        i < buffers ? number(segment.buffers[i].first) + " to " + number(segment.buffers[i].last)
                    : fmt::format("a piece of %{}", segment.pieces[i - buffers].whole);
    text += fmt::format("{:>7}  {:<5}  {:>12}  {:>12}  {:<18}  {} {}\n",
                        fmt::format("%{}", place.value), place.is_kept ? "kept" : "arena",
                        place.offset, product(type.shape).evaluate(sizes) * size_of(type.dtype),
                        life, to_string(type), label_of(plan.graph.producer(place.value).sources));
  }
  return text;
}

}  // namespace

std::string list_programs(const Plan& plan) {
  std::string text;
  size_t number = 0;
  for_each_segment(plan, [&](const Plan& owner, const Segment& segment) {
    for (size_t i = segment.first_step; i < segment.end_step; ++i)
      text += program_text(owner.steps[i], owner.graph.nodes[owner.steps[i].node], number++);
  });
  return text;
}

std::string list_memory(const Plan& plan, const Bindings& sizes) {
  const StepNumbers numbers = number_steps(plan);
  const auto size_text = [](const auto& size) {
    return fmt::format("{}={}", size.first, size.second);
  };
  std::string text = "sizes: " + (sizes.empty() ? "fixed" : join(sizes, ", ", size_text)) + "\n";
  for_each_segment(plan, [&](const Plan& owner, const Segment& segment) {
    if (segment.first_step < segment.end_step) text += segment_text(owner, segment, sizes, numbers);
  });
  return text;
}

}  // namespace quench
