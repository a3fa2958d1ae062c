#include "passes/rotation_rules.h"

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

using enum ScalarOp;

bool is_turned(Value turned, Value x) {
  const auto* join = turned.as<Concat>();
  if (join == nullptr || join->axis != x.rank() - 1 || turned.node().inputs.size() != 2 ||
      !turned.operand(0).is(kNegate))
    return false;
  const std::optional<Dim> half = exact_div(x.dim(-1), 2);
  return half && turned.operand(1) == slice(x, {join->axis, 0, *half}) &&
         turned.operand(0).operand(0) == slice(x, {join->axis, *half, *half});
}

// [.., 2, half], without repeating what `x` repeats along its other axes.
Value in_halves(Value x) {
  const Value small = beneath_broadcast(x);
  if (small.dim(-1) == x.dim(-1)) x = small;
  Shape shape = x.shape();
  shape.insert(shape.end() - 1, 2);
  shape.back() = floor_div(shape.back(), 2);
  return reshape(x, shape);
}

}  // namespace

Rewrite rotate_in_one_step(const Match& m) {
  if (m.root.dtype() != DType::kF32) return {};
  for (const auto& [straight, crossed] : either_order(m.root, kAdd)) {
    for (const auto& [x, cosines] : either_order(straight, kMultiply)) {
      for (const auto& [turned, sines] : either_order(crossed, kMultiply)) {
        if (!is_turned(turned, x)) continue;
        const Value signs = x.builder().constant(tensor_of(DType::kF32, {2, 1}, {{-1, 1}}));
        const Value swapped = slice(in_halves(x), {x.rank() - 1, 1, 2, -1});
        const Value sum = in_halves(x) * in_halves(cosines) + swapped * (in_halves(sines) * signs);
        if (product(sum.shape()) == product(m.root.shape())) return reshape(sum, m.root.shape());
      }
    }
  }
  return {};
}

}  // namespace quench
