#include "onnx/operators/attention.h"

#include <cmath>

#include "ir/compose.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// With operands of one type and matching sizes, a constant scale, and at most two masks.
AttentionLayer in_plain_form(AttentionLayer layer) {
  Builder& b = layer.q.builder();
  const Shape q = layer.q.shape();
  for (const Value x : {layer.q, layer.k, layer.v}) need_rank(x, 4);
  const Dim heads = layer.k.dim(1);
  const Dim keys = layer.k.dim(2);
  const DType dtype = layer.q.dtype();
  layer.k = shaped_as(cast(layer.k, dtype), {q[0], heads, keys, q[3]}, "the key");
  layer.v = shaped_as(cast(layer.v, dtype), {q[0], heads, keys, layer.v.dim(3)}, "the value");
  if (!layer.scale && !q[3].is_constant()) {
    layer.q = layer.q / map(kSqrt, size_value(b, q[3], dtype));
    layer.scale = 1;
  }
  if (!layer.scale) layer.scale = 1 / std::sqrt(std::max<int64_t>(q[3].constant(), 1));
  for (Value& mask : layer.masks) mask = broadcast_to(cast(mask, dtype), {q[0], q[1], q[2], keys});
  for (; layer.masks.size() > 2; layer.masks.pop_back()) {
    layer.masks.end()[-2] = layer.masks.end()[-2] + layer.masks.back();
  }
  return layer;
}

}  // namespace

Value split_heads(Value x, const Dim& heads) {
  need_rank(x, 3);
  return transpose(split_axis(x, 2, heads), {0, 2, 1, 3});
}

Value join_heads(Value x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

void AttentionLayer::hide_unless(Value visible, double penalty) {
  Builder& b = q.builder();
  masks.push_back(select(visible, b.scalar(q.dtype(), 0), b.scalar(q.dtype(), penalty)));
}

Value AttentionLayer::distances(Value first) const {
  Builder& b = q.builder();
  return positions(b, k.dim(2), 1, 2) - (positions(b, q.dim(2), 0, 2) + first);
}

Value AttentionLayer::result() const {
  const AttentionLayer plain = in_plain_form(*this);
  std::vector<Value> operands = {plain.q, plain.k, plain.v};
  operands.insert(operands.end(), plain.masks.begin(), plain.masks.end());
  const Attention op = {
      .scale = plain.scale.value_or(1), .nan_to_zero = nan_to_zero, .softcap = softcap};
  return transpose(q.builder().add(op, operands), {0, 2, 1, 3});
}

Value AttentionLayer::scores(Stage stage) const {
  const AttentionLayer plain = in_plain_form(*this);
  const Dim heads = plain.k.dim(1);
  // The query heads that share a key head are one tall matrix.
  const Value tall =
      reshape(plain.q, {q.dim(0), heads, floor_div(q.dim(1), heads) * q.dim(2), q.dim(3)});
  Value x = matmul(tall, swap_last_axes(plain.k)) * plain.scale.value_or(1);
  x = reshape(x, {q.dim(0), q.dim(1), q.dim(2), k.dim(2)});
  if (stage == Stage::kScaled) return x;
  if (softcap != 0) x = map(kTanh, x / softcap) * softcap;
  if (stage == Stage::kCapped) return x;
  for (const Value mask : plain.masks) x = x + mask;
  if (stage == Stage::kMasked) return x;
  x = q.builder().add(Softmax{}, {x});
  return nan_to_zero ? select(map(kIsNan, x), filled(x, 0), x) : x;
}

// Tokens come before heads while it computes, as they do in the product that made `x`.
Value rotate(Value x, Value cosines, Value sines, bool interleaved) {
  need_rank(cosines, 3);
  const Value heads = transpose(x, {0, 2, 1, 3});
  const Dim pairs = cosines.dim(2);
  need_at_least(x.builder(), x.dim(3), 2 * pairs, "the head size");
  const Shape half = {x.dim(0), x.dim(2), x.dim(1), pairs};
  const auto for_each_head = [&](Value angles) {
    angles = shaped_as(cast(angles, x.dtype()), cosines.shape(), "the sines");
    return broadcast_to(reshape(angles, {angles.dim(0), angles.dim(1), 1, pairs}), half);
  };
  const Value c = for_each_head(cosines);
  const Value s = for_each_head(sines);
  const Dim step = interleaved ? 2 : 1;
  const Value first = slice(heads, {3, 0, pairs, step});
  const Value second = slice(heads, {3, interleaved ? 1 : pairs, pairs, step});
  std::vector<Value> pieces = {first * c - second * s, first * s + second * c};
  if (interleaved) pieces = {reshape(stacked(pieces, 4), {half[0], half[1], half[2], 2 * pairs})};
  pieces.push_back(columns(heads, 2 * pairs, x.dim(3) - 2 * pairs));
  return transpose(concat(pieces, 3), {0, 2, 1, 3});
}

Value angles_at(Value table, Value places, const Dim& pairs) {
  need_rank(table, 2);
  need_rank(places, 2);
  need_at_least(table.builder(), table.dim(1), pairs, "the number of angles for each position");
  return gather(columns(table, 0, pairs), within(places, 0, table.dim(0) - 1), 0);
}

}  // namespace quench::onnx
