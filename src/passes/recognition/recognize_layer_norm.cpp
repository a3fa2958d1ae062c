#include "ir/match.h"
#include "passes/recognition/recognize.h"

namespace quench {
namespace {

using enum ScalarOp;

// x, if `value` is the mean of each of its rows.
Value mean_of(Value value) {
  if (!value.is(kDivide)) return {};
  const Value sum = value.operand(0);
  if (sum.as<Reduce>() == nullptr || sum.as<Reduce>()->op != kAdd) return {};
  const Dim& columns = sum.operand(0).dim(-1);
  const bool by_count =
      columns.is_constant() && uniform_value(value.operand(1)) == columns.constant();
  return by_count ? sum.operand(0) : Value();
}

// v, if `factor` is 1 / sqrt(v).
Value under_inverse_root(Value factor) {
  if (factor.is(kPower) && uniform_value(factor.operand(1)) == -0.5) return factor.operand(0);
  if (factor.is(kDivide) && uniform_value(factor.operand(0)) == 1 && factor.operand(1).is(kSqrt)) {
    return factor.operand(1).operand(0);
  }
  return {};
}

// (x, v), if `value` is x / sqrt(v).
std::pair<Value, Value> divided_by_root(Value value) {
  if (value.is(kDivide)) {
    const Value root = beneath_broadcast(value.operand(1));
    if (root.is(kSqrt)) return {value.operand(0), root.operand(0)};
  }
  for (const auto& [x, factor] : either_order(value, kMultiply)) {
    if (const Value radicand = under_inverse_root(beneath_broadcast(factor))) return {x, radicand};
  }
  return {};
}

}  // namespace

Rewrite recognize_layer_norm(const Match& m) {
  const auto [centred, radicand] = divided_by_root(m.root);
  if (!centred || !centred.is(kSubtract)) return {};
  const Value x = centred.operand(0);
  const Value mean = beneath_broadcast(centred.operand(1));
  if (mean_of(mean) != x) return declined("what is subtracted is not the mean of each row");
  for (const auto& [variance, addend] : either_order(radicand, kAdd)) {
    const Value squares = mean_of(variance);
    const std::optional<double> epsilon = uniform_value(addend);
    if (!epsilon || !squares || !squares.is(kMultiply)) continue;
    if (squares.operand(0) != centred || squares.operand(1) != centred) continue;
    m.absorb(mean);
    return x.builder().add(LayerNorm{*epsilon}, {x});
  }
  return declined("the divisor is not the deviation of each row");
}

}  // namespace quench
