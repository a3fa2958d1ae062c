#include "cpu/programs/operations.h"

#include <algorithm>

#include "base/dtype.h"
#include "cpu/programs/conversions.h"
#include "cpu/programs/vector_narrow.h"

namespace quench::cpu {
namespace {

using Function = std::function<void(const Call&)>;

// Types and ops without vector code run their scalar definitions, a row at a time.

Function scalar_map(MapFunction function) {
  return [function](const Call& call) {
    for (int64_t i = 0; i < call.rows; ++i) {
      const void* operands[] = {call.in[0].row(i), call.in[1].row(i), call.in[2].row(i)};
      function(operands, call.out.row(i), call.columns);
    }
  };
}

// For a ConvertFunction or a ReduceFunction.
Function scalar_rows(void (*function)(const void*, void*, int64_t)) {
  return [function](const Call& call) {
    for (int64_t i = 0; i < call.rows; ++i)
      function(call.in[0].row(i), call.out.row(i), call.columns);
  };
}

class Selection {
 public:
  Selection(const Program& program, Isa isa)
      : instructions_(program.instructions),
        uses_(instructions_.size()),
        isa_(isa),
        elementwise_(elementwise_ops(isa)),
        rows_(row_ops(isa)) {
    for (const int store : program.stores) ++uses_[store];
    for (const Instruction& instruction : instructions_) {
      for (const int argument : instruction.arguments) ++uses_[argument];
    }
  }

  // The function is left empty for an Op that has no code.
  Operation select(int index) const {
    const Instruction& instruction = instructions_[index];
    const Op* op = std::get_if<Op>(&instruction.action);
    if (op == nullptr) return {index, instruction.arguments};
    if (instruction.is(ScalarOp::kCopy)) return {index, instruction.arguments};
    if (std::optional<Operation> scale = select_range_scale(index)) return *scale;
    if (std::optional<Operation> gated = select_gated(index)) return *gated;
    if (auto conversion = select_conversion(instructions_, uses_, index, isa_)) return *conversion;
    if (std::optional<Operation> compound = select_compound(index)) return *compound;
    return {index, instruction.arguments, single(instruction), attribute_of(instruction),
            is_elementwise(*op)};
  }

 private:
  static float attribute_of(const Instruction& instruction) {
    if (const auto* norm = instruction.as<LayerNorm>()) return static_cast<float>(norm->epsilon);
    const auto* scale = instruction.as<RowScale>();
    return scale != nullptr ? static_cast<float>(scale->limit) : 0;
  }

  Function single(const Instruction& instruction) const {
    const DType from =
        instructions_[instruction.arguments[instruction.is(ScalarOp::kSelect) ? 1 : 0]].dtype;
    const bool is_f32 = from == DType::kF32;
    if (const auto* map = instruction.as<Map>()) {
      VectorFunction vector = is_f32 ? elementwise_.map(map->op) : nullptr;
      if (is_f32 && vector == nullptr) vector = transcendental(map->op, isa_);
      return vector != nullptr ? vector : scalar_map(info(map->op).function(from));
    }
    if (const auto* cast = instruction.as<Cast>()) {
      VectorFunction vector = elementwise_.cast(from, cast->dtype);
      if (vector == nullptr) vector = narrow_float_cast(from, cast->dtype, isa_);
      return vector != nullptr ? vector : scalar_rows(converter(from, cast->dtype));
    }
    if (const auto* reduce = instruction.as<Reduce>()) {
      const VectorFunction vector = is_f32 ? rows_.reduce(reduce->op) : nullptr;
      return vector != nullptr ? vector : scalar_rows(reduce_function(reduce->op, from));
    }
    if (!is_f32) return {};
    if (const auto* gelu = instruction.as<Gelu>())
      return gelu->tanh_form ? elementwise_.gelu_tanh : elementwise_.gelu;
    if (const auto* scale = instruction.as<RowScale>()) {
      return scale->chain_bounded ? rows_.chain_bounded_row_scale : rows_.row_scale;
    }
    if (instruction.as<Quantize>() != nullptr)
      return instruction.dtype == DType::kE4M3 ? quantize_to_e4m3(isa_) : elementwise_.quantize;
    if (instruction.as<LayerNorm>() != nullptr) return rows_.layer_norm(false, false);
    return instruction.as<Softmax>() != nullptr ? rows_.softmax : nullptr;
  }

  // The end of a sequence that is being walked backwards.
  struct Walk {
    int index = 0;
    bool is_last = true;
  };

  bool can_take(const Walk& walk) const { return walk.is_last || uses_[walk.index] == 1; }

  // If the walk is at a Map of `op`, moves it on to the argument that was computed last, and gives
  // the other.
  std::optional<int> step_back(Walk& walk, ScalarOp op) const {
    const Instruction& instruction = instructions_[walk.index];
    if (!instruction.is(op) || !can_take(walk)) return std::nullopt;
    const auto order = [&](int index) {
      return std::holds_alternative<Op>(instructions_[index].action) ? index : -1;
    };
    const bool swapped = order(instruction.arguments[1]) > order(instruction.arguments[0]);
    walk = {instruction.arguments[swapped ? 1 : 0], false};
    return instruction.arguments[swapped ? 0 : 1];
  }

  // What a Repeat repeats.
  std::optional<int> per_row(int index) const {
    const Instruction& instruction = instructions_[index];
    if (!std::holds_alternative<Repeat>(instruction.action)) return std::nullopt;
    return instruction.arguments[0];
  }

  // The scale of max(x, a scalar) - one value per row.
  std::optional<Operation> select_range_scale(int index) const {
    const Instruction& instruction = instructions_[index];
    const auto* scale = instruction.as<RowScale>();
    if (scale == nullptr || scale->chain_bounded) return std::nullopt;
    const Instruction& difference = instructions_[instruction.arguments[0]];
    if (!difference.is(ScalarOp::kSubtract) || difference.dtype != DType::kF32) return std::nullopt;
    const std::optional<int> low = per_row(difference.arguments[1]);
    const Instruction& raised = instructions_[difference.arguments[0]];
    for (size_t side = 0; low && raised.is(ScalarOp::kMax) && side < 2; ++side) {
      if (const auto floor = scalar_behind(instructions_, raised.arguments[side])) {
        return Operation{index,
                         {raised.arguments[1 - side], *floor, *low},
                         rows_.range_scale,
                         attribute_of(instruction)};
      }
    }
    return std::nullopt;
  }

  // Moves the walk past x - one value per row * totals, and gives those two.
  std::vector<int> step_past_excess(Walk& walk) const {
    const Instruction& difference = instructions_[walk.index];
    if (!difference.is(ScalarOp::kSubtract) || !can_take(walk)) return {};
    const Instruction& product = instructions_[difference.arguments[1]];
    for (size_t side = 0; product.is(ScalarOp::kMultiply) && side < 2; ++side) {
      if (const std::optional<int> excess = per_row(product.arguments[side])) {
        walk = {difference.arguments[0], false};
        return {*excess, product.arguments[1 - side]};
      }
    }
    return {};
  }

  // The arguments for AffineForm::from_sums, if the walk is at such a value.
  std::optional<std::vector<int>> scaled_sums(Walk walk) const {
    const std::optional<int> scale = step_back(walk, ScalarOp::kMultiply);
    if (!scale || !per_row(*scale)) return std::nullopt;
    std::vector<int> arguments = step_past_excess(walk);
    const Instruction& cast = instructions_[walk.index];
    if (cast.as<Cast>() == nullptr || !can_take(walk) ||
        instructions_[cast.arguments[0]].dtype != DType::kI32) {
      return std::nullopt;
    }
    arguments.insert(arguments.begin(), {cast.arguments[0], instructions_[*scale].arguments[0]});
    return arguments;
  }

  // Moves the walk past max(x, low) or min(max(x, low), high), and gives those scalars.
  std::vector<int> step_past_bounds(Walk& walk) const {
    Walk beyond = walk;
    const std::optional<int> high = step_back(beyond, ScalarOp::kMin);
    const std::optional<int> low = step_back(beyond, ScalarOp::kMax);
    std::vector<int> bounds;
    for (const std::optional<int>& bound : {low, high}) {
      if (const auto scalar = bound ? scalar_behind(instructions_, *bound) : std::nullopt)
        bounds.push_back(*scalar);
    }
    if (!low || bounds.size() != (high ? 2 : 1)) return {};
    walk = beyond;
    return bounds;
  }

  // x * sigmoid(x), and x * clamp(x * gain + addend).
  std::optional<Operation> select_gated(int index) const {
    Walk gate = {index};
    const std::optional<int> x = step_back(gate, ScalarOp::kMultiply);
    if (!x || !can_take(gate) || instructions_[index].dtype != DType::kF32) return std::nullopt;
    if (instructions_[gate.index].is(ScalarOp::kSigmoid) &&
        instructions_[gate.index].arguments[0] == *x)
      return Operation{index, {*x}, elementwise_.swish, 0, true};
    std::vector<int> terms = step_past_bounds(gate);
    const std::optional<int> addend =
        terms.size() == 2 ? step_back(gate, ScalarOp::kAdd) : std::nullopt;
    if (!addend) return std::nullopt;
    terms.insert(terms.begin(), *addend);
    const auto gain = gate.index == *x ? std::nullopt : step_back(gate, ScalarOp::kMultiply);
    if (gate.index != *x) return std::nullopt;
    if (gain) terms.insert(terms.begin(), *gain);
    terms.insert(terms.begin(), *x);
    return Operation{index,
                     terms,
                     elementwise_.affine(
                         {.has_gain = gain.has_value(), .addends = 1, .bounds = 2, .gates = true}),
                     0,
                     true,
                     2};
  }

  // x * gain + bias + residual, perhaps clamped, where x may be the scaled sums of an integer
  // product; or a norm with its gain and bias.
  std::optional<Operation> select_compound(int index) const {
    if (instructions_[index].dtype != DType::kF32) return std::nullopt;
    Walk walk = {index};
    std::vector<int> terms = step_past_bounds(walk);
    AffineForm form = {.bounds = static_cast<int>(terms.size())};
    for (; form.addends < 2; ++form.addends) {
      const std::optional<int> addend = step_back(walk, ScalarOp::kAdd);
      if (!addend) break;
      terms.insert(terms.begin(), *addend);
    }
    if (const auto gain = scaled_sums(walk) ? std::nullopt : step_back(walk, ScalarOp::kMultiply)) {
      form.has_gain = true;
      terms.insert(terms.begin(), *gain);
    }
    if (const auto sums = scaled_sums(walk)) {
      form.from_sums = true;
      form.has_excess = sums->size() > 2;
      terms.insert(terms.begin(), sums->begin(), sums->end());
      return Operation{index, terms, elementwise_.affine(form)};
    }
    const Instruction& first = instructions_[walk.index];
    if (first.as<LayerNorm>() != nullptr && can_take(walk) && form.addends < 2 &&
        form.bounds == 0) {
      terms.insert(terms.begin(), first.arguments[0]);
      return Operation{index, terms, rows_.layer_norm(form.has_gain, form.addends == 1),
                       attribute_of(first)};
    }
    if (terms.size() < 2 && form.bounds == 0) return std::nullopt;
    terms.insert(terms.begin(), walk.index);
    return Operation{index, terms, elementwise_.affine(form), 0, true, form.bounds};
  }

  const std::vector<Instruction>& instructions_;
  std::vector<int> uses_;
  Isa isa_;
  ElementwiseOps elementwise_;
  RowOps rows_;
};

}  // namespace

std::optional<std::vector<Operation>> select_operations(const Program& program, Isa isa) {
  const Selection selection(program, isa);
  std::vector<bool> is_needed(program.instructions.size());
  for (const int store : program.stores) is_needed[store] = true;
  std::vector<Operation> operations;
  for (int index = static_cast<int>(is_needed.size()) - 1; index >= 0; --index) {
    if (!is_needed[index]) continue;
    const Operation& operation = operations.emplace_back(selection.select(index));
    const Instruction& instruction = program.instructions[index];
    const bool needs_code =
        std::holds_alternative<Op>(instruction.action) && !instruction.is(ScalarOp::kCopy);
    if (needs_code && !operation.function) return std::nullopt;
    for (const int argument : operation.arguments) is_needed[argument] = true;
  }
  std::ranges::reverse(operations);
  return operations;
}

}  // namespace quench::cpu
