// What reports say about a program.
#include <algorithm>

#include "base/dtype.h"
#include "base/text.h"
#include "plan/program.h"

namespace quench {

Dim count_macs(const Program& program) {
  if (!program.anchor || is_any<Pool, Resample, Host>(program.anchor->op)) return 0;
  const Shape& first = program.anchor->operands[0].access.shape;
  if (is_any<MatMul>(program.anchor->op)) return product(first) * program.space.columns;
  if (is_any<Conv>(program.anchor->op))
    return program.space.rows * product(program.anchor->operands[1].access.shape);
  const Shape& values = program.anchor->operands[2].access.shape;
  return first[0] * first[1] * first[2] * values[2] * (first[3] + values[3]);
}

DType precision_of(const Program& program) {
  if (program.anchor) {
    const std::vector<Operand>& operands = program.anchor->operands;
    if (operands.empty()) return program.anchor->result.dtype;
    return (is_any<Host>(program.anchor->op) ? operands.front() : operands.back()).dtype;
  }
  const auto floats = std::ranges::find_if(program.instructions, is_float, &Instruction::dtype);
  return floats != program.instructions.end() ? floats->dtype : program.instructions[0].dtype;
}

std::string precision_name(const Program& program) {
  const DType dtype = precision_of(program);
  if (dtype == DType::kE4M3) return "fp8";
  return dtype == DType::kI8 ? "int8" : std::string(name_of(dtype));
}

std::string summary_of(const Program& program) {
  std::vector<std::string_view> names;
  if (program.anchor) {
    const auto* host = std::get_if<Host>(&program.anchor->op);
    names.push_back(host != nullptr ? host->routine : name_of(program.anchor->op));
  }
  for (const Instruction& instruction : program.instructions) {
    if (const Op* op = std::get_if<Op>(&instruction.action)) {
      names.push_back(is_any<Map>(*op) ? info(instruction.as<Map>()->op).name : name_of(*op));
    } else if (const auto* load = std::get_if<Load>(&instruction.action);
               load != nullptr && load->indirection) {
      names.push_back(Gather::kName);
    }
  }
  return join(names, ", ", [](std::string_view name) { return std::string(name); });
}

}  // namespace quench
