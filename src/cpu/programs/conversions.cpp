#include "cpu/programs/conversions.h"

namespace quench::cpu {
namespace {

using enum ScalarOp;
using enum ConversionForm::Part;

// A walk backwards from the end of a sequence, which notes the instruction that gives each part.
class Walk {
 public:
  Walk(std::span<const Instruction> instructions, std::span<const int> uses, int last)
      : instructions_(instructions), uses_(uses), last_(last), at_(last) {
    parts_.fill(-1);
  }

  // From a u8 result back to the float that is rounded.
  bool past_rounding() {
    if (!past_cast({DType::kF32})) return false;
    past_scalar(kAdd, kZeroPoint);
    if (!is_at(kRound)) return false;
    at_ = here().arguments[0];
    return true;
  }

  bool past_narrowing() { return past_cast({DType::kF32}); }

  void past_bounds() {
    past_operand(kMin, kHigh);
    past_scalar(kMax, kLow);
  }

  // Takes that side of a sum for the residual.
  bool past_residual(int side) {
    if (!is_at(kAdd)) return false;
    const int rest = here().arguments[1 - side];
    at_ = here().arguments[side];
    past_operand(kMultiply, kResidualGain);
    past_cast({DType::kU8, DType::kBF16});
    parts_[kResidual] = at_;
    at_ = rest;
    return true;
  }

  // Returns whether x is an integer.
  bool to_x() {
    past_operand(kAdd, kBias);
    past_operand(kMultiply, kGain);
    past_operand(kSubtract, kOffset);
    const bool is_integer = past_cast({DType::kI32, DType::kU8});
    parts_[kX] = at_;
    return is_integer;
  }

  bool is_at_sums() const { return std::holds_alternative<Accumulator>(here().action); }

  Operation operation(Isa isa) const {
    Operation operation = {.result = last_, .is_elementwise = true};
    ConversionForm form = {.x = instructions_[parts_[kX]].dtype,
                           .result = instructions_[last_].dtype,
                           .has_native_bf16 = isa == Isa::kAmx};
    for (int part = 0; part < ConversionForm::kParts; ++part) {
      form.arguments[part] = parts_[part] < 0 ? -1 : static_cast<int>(operation.arguments.size());
      if (parts_[part] < 0) continue;
      operation.arguments.push_back(parts_[part]);
      if (part >= kLow) ++operation.scalars;
    }
    if (form.has(kResidual)) form.residual = instructions_[parts_[kResidual]].dtype;
    operation.function = [form, convert = conversion_function(form, isa)](const Call& call) {
      convert(call, form);
    };
    return operation;
  }

 private:
  const Instruction& here() const { return instructions_[at_]; }
  bool can_take() const { return at_ == last_ || uses_[at_] == 1; }
  bool is_at(ScalarOp op) const { return here().is(op) && can_take(); }

  bool past_cast(std::initializer_list<DType> from) {
    if (here().as<Cast>() == nullptr || !can_take()) return false;
    const int source = here().arguments[0];
    if (std::ranges::find(from, instructions_[source].dtype) == from.end()) return false;
    at_ = source;
    return true;
  }

  // Past `op` with an argument for which `read` gives an instruction.
  template <class Read>
  void past(ScalarOp op, ConversionForm::Part part, const Read& read) {
    for (int side = 1; side >= (op == kSubtract ? 1 : 0) && is_at(op); --side) {
      const std::optional<int> found = read(here().arguments[side]);
      if (!found) continue;
      parts_[part] = *found;
      at_ = here().arguments[1 - side];
      return;
    }
  }

  void past_scalar(ScalarOp op, ConversionForm::Part part) {
    past(op, part, [&](int index) { return scalar_behind(instructions_, index); });
  }

  // With an argument that is not computed.
  void past_operand(ScalarOp op, ConversionForm::Part part) {
    past(op, part, [&](int index) {
      return std::holds_alternative<Op>(instructions_[index].action) ? std::nullopt
                                                                     : std::optional(index);
    });
  }

  std::span<const Instruction> instructions_;
  std::span<const int> uses_;
  int last_;
  int at_;
  std::array<int, ConversionForm::kParts> parts_;
};

}  // namespace

std::optional<Operation> select_conversion(std::span<const Instruction> instructions,
                                           std::span<const int> uses, int index, Isa isa) {
  Walk walk(instructions, uses, index);
  const bool gives_bytes = instructions[index].dtype == DType::kU8;
  const bool gives_halves = instructions[index].dtype == DType::kBF16;
  const bool fits = gives_bytes    ? walk.past_rounding()
                    : gives_halves ? walk.past_narrowing()
                                   : instructions[index].dtype == DType::kF32;
  if (!fits) return std::nullopt;
  const auto reaches_x = [&](Walk& one) {
    return one.to_x() || (gives_halves && one.is_at_sums());
  };
  walk.past_bounds();
  Walk plain = walk;
  if (reaches_x(plain)) return plain.operation(isa);
  for (const int side : {1, 0}) {
    Walk summed = walk;
    if (summed.past_residual(side) && reaches_x(summed)) return summed.operation(isa);
  }
  return gives_bytes ? std::optional(plain.operation(isa)) : std::nullopt;
}

std::optional<int> scalar_behind(std::span<const Instruction> instructions, int index) {
  if (!std::holds_alternative<Repeat>(instructions[index].action)) return std::nullopt;
  const int source = instructions[index].arguments[0];
  const auto* load = std::get_if<Load>(&instructions[source].action);
  const bool is_scalar = load != nullptr && !load->indirection && load->operand.input_size == 1;
  return is_scalar ? std::optional(source) : std::nullopt;
}

}  // namespace quench::cpu
