#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "passes/quantized/quantized_weights.h"
#include "passes/recognition/recognize.h"
#include "passes/recognition/recognize_scores.h"

namespace quench {
namespace {

using enum ScalarOp;

// The same views of the unscaled value.
Scaled without_scale(Value value) {
  if (const std::optional<Scaled> scaled = as_scaled(value)) return *scaled;
  if (!is_view(value.node().op) || !as_scaled(beneath_views(value))) return {value};
  const Scaled inner = without_scale(value.operand(0));
  return {value.builder().add(value.node().op, {inner.value}), inner.factor};
}

// x, if `value` is x rounded to a half type. Like all else in such a model, it stays in f32.
Value without_rounding(Value value) {
  const bool is_rounded = value.as<Cast>() != nullptr && is_half(value.operand(0).dtype()) &&
                          value.operand(0).as<Cast>() != nullptr &&
                          value.operand(0).operand(0).dtype() == value.dtype();
  return is_rounded ? value.operand(0).operand(0) : value;
}

// x, if `value` is select(is_nan(x), 0, x).
Value under_nan_guard(Value value) {
  const bool guards = value.is(kSelect) && value.operand(0).is(kIsNan) &&
                      value.operand(0).operand(0) == value.operand(2) &&
                      uniform_value(value.operand(1)) == 0;
  return guards ? value.operand(2) : Value();
}

// The sizes B and H. Where batch and heads were joined for the products, the queries show how.
Shape batch_and_heads(const Scores& scores, Value q) {
  if (!scores.by_head.empty()) return {scores.by_head[0], scores.by_head[1]};
  if (regroups_heads(q) && q.operand(0).rank() == 4)
    return {q.operand(0).dim(0), q.operand(0).dim(1)};
  return {product(std::span(q.shape()).first(q.rank() - 2)), 1};
}

// A Broadcast that leaves `axis` at 1. A slice of it would refuse an axis that turns out empty.
Value unrepeated(Value broadcast, int axis) {
  Shape shape = broadcast.shape();
  shape[axis] = 1;
  return broadcast_to(broadcast.operand(0), shape);
}

// [B, G, N, D], if `x` is that with each head repeated for a run of query heads; else `x`.
Value without_repeated_heads(Value x) {
  if (x.as<Broadcast>() != nullptr && x.operand(0).dim(1) == 1) return unrepeated(x, 1);
  if (x.as<Reshape>() == nullptr || x.operand(0).as<Broadcast>() == nullptr) return x;
  const Value repeated = x.operand(0);
  if (repeated.rank() != 5 || repeated.operand(0).dim(2) != 1) return x;
  const Shape shape = {x.dim(0), repeated.dim(1), x.dim(2), x.dim(3)};
  if (repeated.shape() != Shape{shape[0], shape[1], repeated.dim(2), shape[2], shape[3]}) return x;
  return reshape(unrepeated(repeated, 2), shape);
}

// [B, H, N, D], of `turned` [B, H, D, N]. PyTorch's exporter turns keys at rank 3.
Value unturned(Value turned) {
  const Value flat = turned.as<Reshape>() != nullptr ? turned.operand(0) : turned;
  const bool is_turned_flat = flat.as<Transpose>() != nullptr &&
                              flat.as<Transpose>()->permutation == Extents{0, 2, 1} &&
                              flat.dim(1) == turned.dim(2) && flat.dim(2) == turned.dim(3);
  return is_turned_flat ? reshape(flat.operand(0),
                                  {turned.dim(0), turned.dim(1), turned.dim(3), turned.dim(2)})
                        : swap_last_axes(turned);
}

std::vector<Value> operands_of(const Scores& scores, Value q, Value k, Value v) {
  const Shape heads = batch_and_heads(scores, q);
  const auto by_head = [&](Value x) {
    // One matrix may serve all heads.
    if (x.rank() == 2) return broadcast_to(x, {heads[0], heads[1], x.dim(0), x.dim(1)});
    return reshape(x, {heads[0], heads[1], x.dim(-2), x.dim(-1)});
  };
  std::vector<Value> operands = {by_head(q), unturned(by_head(k)), by_head(v)};
  if (scores.row_scale) operands[0] = operands[0] * by_head(scores.row_scale);
  const Value keys = without_repeated_heads(operands[1]);
  const Value values = without_repeated_heads(operands[2]);
  if (keys.dim(1) == values.dim(1)) operands = {operands[0], keys, values};
  const size_t most = scores.replacement ? 4 : 5;
  for (const Value mask : std::vector<Value>(scores.masks.rbegin(), scores.masks.rend())) {
    if (operands.size() < most) {
      operands.push_back(by_head(mask));
    } else {
      operands.back() = operands.back() + by_head(mask);
    }
  }
  if (scores.replacement) operands.push_back(by_head(scores.replacement));
  return operands;
}

// For the product of `shares` and `v`.
Rewrite attention_for(const Match& m, Value shares, Value v) {
  const Value rounded = regroups_heads(shares) ? shares.operand(0) : shares;
  const Value weights = without_rounding(rounded);
  const Value unguarded = under_nan_guard(weights);
  const Value softmax = unguarded ? unguarded : weights;
  if (softmax.as<Softmax>() == nullptr) {
    if (beneath_views(softmax).as<Softmax>() == nullptr) return {};
    return declined("the softmax does not run over the keys");
  }
  const std::optional<Scores> scores = trace_scores(softmax.operand(0));
  if (!scores) return declined("the scores are not a scaled and masked product");
  if (!m.has_one_user(weights) || !m.has_one_user(rounded))
    return declined("the weights are also used elsewhere");

  const Scaled q = without_scale(scores->product.operand(0));
  const Scaled k = without_scale(scores->product.operand(1));
  const auto is_constant = [](Value x) {
    return plain_constant(x) != nullptr ||
           (beneath_views(x).as<Dequantize>() != nullptr && is_weights(beneath_views(x)));
  };
  const auto is_shared_weight = [&](Value x) { return x.rank() == 2 && is_constant(x); };
  if (is_shared_weight(k.value) || is_shared_weight(v) ||
      (is_constant(k.value) && is_constant(v))) {
    return declined("the keys or values are weights, which all queries share");
  }

  m.absorb(scores->product);
  m.absorb(softmax);
  const std::vector<Value> operands = operands_of(*scores, q.value, k.value, v);
  const Attention attention = {.scale = scores->scale * q.factor * k.factor,
                               .mask_replaces = static_cast<bool>(scores->replacement),
                               .nan_to_zero = static_cast<bool>(unguarded),
                               .softcap = scores->softcap};
  Shape shape = shares.shape();
  shape.back() = v.dim(-1);
  return reshape(transpose(v.builder().add(attention, operands), {0, 2, 1, 3}), shape);
}

}  // namespace

Rewrite recognize_attention(const Match& m) {
  if (m.root.as<MatMul>() == nullptr || m.root.dtype() != DType::kF32) return {};
  const Value left = m.root.operand(0);
  const Value right = m.root.operand(1);
  if (right.as<Transpose>() == nullptr || right.operand(0).as<Softmax>() == nullptr ||
      right.rank() != left.rank()) {
    return attention_for(m, left, right);
  }
  // Convolutional models write v' w' for (w v)'.
  const Rewrite swapped = attention_for(m, swap_last_axes(right), swap_last_axes(left));
  return swapped.value ? swap_last_axes(swapped.value) : swapped;
}

}  // namespace quench
