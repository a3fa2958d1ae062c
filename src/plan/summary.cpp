// What reports say about a program.
#include <algorithm>

#include "base/dtype.h"
#include "base/text.h"
#include "plan/program.h"

namespace quench {
namespace {

template <class... Kinds>
bool has_op(const Program& program) {
  return std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    return ((instruction.as<Kinds>() != nullptr) || ...);
  });
}

std::string_view main_work(const Program& program) {
  if (program.anchor) {
    const Op& op = program.anchor->op;
    return is_any<RaggedAttention>(op)         ? Attention::kName
           : is_any<MatMul, GroupedMatMul>(op) ? "product"
           : is_any<Conv>(op)                  ? "convolution"
                                               : name_of(op);
  }
  if (has_op<LayerNorm>(program)) return "norm";
  if (has_op<Softmax>(program)) return "softmax";
  if (has_op<Quantize, RowScale>(program)) return "quantize";
  if (has_op<Reduce>(program)) return "reduction";
  const std::string ops = summary_of(program);
  return ops.find(Gather::kName) != std::string::npos ? "lookup"
         : ops == "copy"                              ? "copy"
                                                      : "elementwise";
}

double elements_read(const Operand& operand, const Bindings& sizes) {
  double count = 1;
  for (size_t axis = 0; axis < operand.access.shape.size(); ++axis) {
    if (operand.access.strides[axis] != 0)
      count *= static_cast<double>(operand.access.shape[axis].evaluate(sizes));
  }
  return std::min(count, static_cast<double>(operand.input_size.evaluate(sizes)));
}

}  // namespace

std::string kind_of(const Program& program) {
  return std::string(main_work(program)) + " " + precision_name(program);
}

double count_bytes(const Program& program, const Bindings& sizes) {
  const auto rows = static_cast<double>(program.space.rows.evaluate(sizes));
  const auto columns = static_cast<double>(program.space.columns.evaluate(sizes));
  const auto whole = [&](const Instruction& value) {
    return rows * (value.per_row ? 1 : columns) * static_cast<double>(size_of(value.dtype));
  };
  const auto read = [&](const Operand& operand) {
    return elements_read(operand, sizes) * static_cast<double>(size_of(operand.dtype));
  };
  double bytes = 0;
  if (program.anchor) {
    for (const Operand& operand : program.anchor->operands) bytes += read(operand);
    if (is_any<GroupedMatMul>(program.anchor->op)) bytes -= read(program.anchor->operands[1]) / 2;
  }
  for (const Instruction& instruction : program.instructions) {
    if (const auto* load = std::get_if<Load>(&instruction.action))
      bytes += load->indirection ? whole(instruction) : read(load->operand);
  }
  for (const int store : program.stores) bytes += whole(program.instructions[store]);
  return bytes;
}

Dim count_macs(const Program& program) {
  if (!program.anchor || is_any<Pool, Resample, Host>(program.anchor->op)) return 0;
  const Shape& first = program.anchor->operands[0].access.shape;
  if (is_any<MatMul, GroupedMatMul>(program.anchor->op))
    return product(first) * program.space.columns;
  if (is_any<Conv>(program.anchor->op))
    return program.space.rows * product(program.anchor->operands[1].access.shape);
  const Shape& values = program.anchor->operands[2].access.shape;
  // As if the sequences were equally long.
  if (is_any<RaggedAttention>(program.anchor->op)) {
    const Dim sequences = program.anchor->operands[3].access.shape[0] - 1;
    return first[1] * first[2] * floor_div(first[2], sequences) * (first[3] + values[3]);
  }
  return first[0] * first[1] * first[2] * values[2] * (first[3] + values[3]);
}

DType precision_of(const Program& program) {
  if (program.anchor) {
    const std::vector<Operand>& operands = program.anchor->operands;
    if (operands.empty()) return program.anchor->result.dtype;
    if (is_any<Attention>(program.anchor->op)) return operands[2].dtype;
    return (is_any<Host, RaggedAttention>(program.anchor->op) ? operands.front() : operands.back())
        .dtype;
  }
  const auto floats = std::ranges::find_if(program.instructions, is_float, &Instruction::dtype);
  return floats != program.instructions.end() ? floats->dtype : program.instructions[0].dtype;
}

std::string precision_name(const Program& program) {
  if (program.anchor && is_any<GroupedMatMul>(program.anchor->op)) return "int4";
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
