#include "cuda/shortcuts.h"

#include <algorithm>

#include "base/dtype.h"

namespace quench::cuda {
namespace {

using enum ScalarOp;

bool is_one_of(const Instruction& instruction, std::initializer_list<ScalarOp> ops) {
  return std::ranges::any_of(ops, [&](ScalarOp op) { return instruction.is(op); });
}

bool keeps_integers(const Instruction& instruction) {
  return std::holds_alternative<Repeat>(instruction.action) ||
         is_one_of(instruction, {kAdd, kSubtract, kMin, kMax});
}

// What an instruction with these shortcuts allows its arguments.
Shortcuts passed_back(const Instruction& instruction, const Shortcuts& own) {
  if (instruction.as<Cast>() != nullptr) {
    return {.is_coarse = is_narrow_float(instruction.dtype),
            .saturates = is_integer(instruction.dtype) && size_of(instruction.dtype) == 1};
  }
  if (keeps_integers(instruction)) return own;
  if (instruction.is(kRound)) return {.is_coarse = own.saturates};
  const bool is_smooth =
      is_one_of(instruction, {kMultiply, kDivide, kPrelu, kNegate, kSigmoid, kTanh, kSelect}) ||
      instruction.as<Gelu>() != nullptr;
  return {.is_coarse = is_smooth && own.is_coarse};
}

void note_uses(const Program& program, std::vector<Shortcuts>& found) {
  for (size_t i = 0; i < found.size(); ++i) {
    found[i].is_coarse = found[i].saturates = program.instructions[i].dtype == DType::kF32;
  }
  for (const int stored : program.stores) found[stored] = {};
  for (size_t i = found.size(); i-- > 0;) {
    const Shortcuts allowed = passed_back(program.instructions[i], found[i]);
    for (const int argument : program.instructions[i].arguments) {
      found[argument].is_coarse &= allowed.is_coarse;
      found[argument].saturates &= allowed.saturates;
    }
  }
}

// The number, if the instruction loads a constant that has only one.
std::optional<float> scalar_of(const StepDefinition& step, const Instruction& instruction) {
  const auto* load = std::get_if<Load>(&instruction.action);
  if (load == nullptr) return std::nullopt;
  const std::optional<Const>& constant = step.constants[load->operand.input];
  if (!constant || constant->stored.size() != 1) return std::nullopt;
  return constant->stored.elements<float>()[0];
}

void note_values(const StepDefinition& step, std::vector<Shortcuts>& found) {
  const std::vector<Instruction>& instructions = step.program.instructions;
  for (size_t i = 0; i < found.size(); ++i) {
    const Instruction& instruction = instructions[i];
    const std::vector<int>& arguments = instruction.arguments;
    if (instruction.dtype != DType::kF32) continue;
    if (const std::optional<float> scalar = scalar_of(step, instruction)) {
      found[i].is_whole = std::floor(*scalar) == *scalar;
      found[i].is_tame_divisor = std::isnormal(*scalar) && std::isnormal(1 / *scalar);
      continue;
    }
    const auto is_whole = [&](int argument) { return found[argument].is_whole; };
    found[i].is_whole =
        is_one_of(instruction, {kRound, kFloor, kCeil}) ||
        (instruction.as<Cast>() != nullptr && !is_float(instructions[arguments[0]].dtype)) ||
        (keeps_integers(instruction) && std::ranges::all_of(arguments, is_whole));
    found[i].is_tame_divisor = std::holds_alternative<Repeat>(instruction.action)
                                   ? found[arguments[0]].is_tame_divisor
                                   : instruction.as<RowScale>() != nullptr;
  }
}

}  // namespace

std::vector<Shortcuts> find_shortcuts(const StepDefinition& step) {
  const Program& program = step.program;
  const auto is_inexact = [](const Instruction& instruction) {
    const Op* op = std::get_if<Op>(&instruction.action);
    return op != nullptr && is_any<LayerNorm, Softmax, RowScale>(*op);
  };
  std::vector<Shortcuts> found(program.instructions.size());
  if (program.anchor || std::ranges::any_of(program.instructions, is_inexact)) {
    note_uses(program, found);
  }
  note_values(step, found);
  return found;
}

}  // namespace quench::cuda
