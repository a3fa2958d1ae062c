#include "cpu/programs/simple_epilogue.h"

#include <cmath>

#include "plan/store_layout.h"

namespace quench::cpu {
namespace {

const Operand* loaded(const Instruction& instruction) {
  const auto* load = std::get_if<Load>(&instruction.action);
  return load != nullptr && !load->indirection ? &load->operand : nullptr;
}

// The number, if the instruction gives one constant throughout.
std::optional<float> bound_of(const StepDefinition& step, int index) {
  const Instruction& instruction = step.program.instructions[index];
  if (std::holds_alternative<Repeat>(instruction.action))
    return bound_of(step, instruction.arguments[0]);
  const Operand* operand = loaded(instruction);
  if (operand == nullptr) return std::nullopt;
  const std::optional<Const>& constant = step.constants[operand->input];
  if (!constant || constant->stored.size() != 1) return std::nullopt;
  const float bound = constant->stored.elements<float>()[0];
  return std::isnan(bound) ? std::nullopt : std::optional(bound);
}

// If instruction `index` is `op` with an argument that `read` takes, moves on to the other.
template <class Read>
auto step_back(const Program& program, int& index, ScalarOp op, const Read& read) {
  const Instruction& instruction = program.instructions[index];
  for (int side = 1; side >= 0 && instruction.is(op); --side) {
    if (const auto found = read(instruction.arguments[side])) {
      index = instruction.arguments[1 - side];
      return found;
    }
  }
  return decltype(read(0))();
}

}  // namespace

std::optional<EvenRows> EvenRows::of(const Operand& operand, const Bindings& bindings) {
  const BoundAccess access = bind(operand.access, bindings, operand.input_size.evaluate(bindings));
  if (access.shape.empty() || (access.shape.back() > 1 && access.strides.back() != 1))
    return std::nullopt;
  EvenRows even = {operand.input, access.offset, 0};
  int64_t rows = 1;
  for (size_t axis = access.shape.size() - 1; axis-- > 0; rows *= access.shape[axis]) {
    if (access.shape[axis] <= 1) continue;
    if (rows == 1) even.stride = access.strides[axis];
    if (access.strides[axis] != even.stride * rows) return std::nullopt;
  }
  return even;
}

std::optional<SimpleEpilogue> SimpleEpilogue::of(const StepDefinition& step,
                                                 const Bindings& bindings) {
  const Program& program = step.program;
  int index = program.stores[0];
  const StoreLayout layout(program, 0, bindings);
  if (program.stores.size() > 1 || program.instructions[index].dtype != DType::kF32 ||
      !layout.is_even()) {
    return std::nullopt;
  }
  const auto bound = [&](int argument) { return bound_of(step, argument); };
  const auto addend = [&](int argument) {
    const Operand* operand = loaded(program.instructions[argument]);
    return operand != nullptr ? EvenRows::of(*operand, bindings) : std::nullopt;
  };
  SimpleEpilogue epilogue;
  Finish& finish = epilogue.finish_;
  finish.out.stride = layout.row_stride() / int64_t{sizeof(float)};
  const std::optional<float> high = step_back(program, index, ScalarOp::kMin, bound);
  const std::optional<float> low = step_back(program, index, ScalarOp::kMax, bound);
  finish.has_low = low.has_value();
  finish.has_high = high.has_value();
  finish.low = low.value_or(0);
  finish.high = high.value_or(0);
  for (; finish.addend_count < std::ssize(finish.addends); ++finish.addend_count) {
    const std::optional<EvenRows> rows = step_back(program, index, ScalarOp::kAdd, addend);
    if (!rows) break;
    epilogue.addends_.insert(epilogue.addends_.begin(), *rows);
  }
  const bool is_all = std::holds_alternative<Accumulator>(program.instructions[index].action);
  return is_all ? std::optional(epilogue) : std::nullopt;
}

Finish SimpleEpilogue::from(const Launch& launch, int64_t row, int64_t column) const {
  Finish finish = finish_;
  finish.out.data = reinterpret_cast<float*>(launch.outputs[0]);
  for (size_t i = 0; i < addends_.size(); ++i) {
    const EvenRows& rows = addends_[i];
    finish.addends[i] = {reinterpret_cast<const float*>(launch.inputs[rows.input]) + rows.offset,
                         rows.stride};
  }
  return finish.from(row, column);
}

}  // namespace quench::cpu
