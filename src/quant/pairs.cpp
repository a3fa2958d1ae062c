#include "quant/pairs.h"

#include "base/narrow_floats.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "quant/groups.h"

namespace quench {
namespace {

Extents blocks_by_rows(Value x) {
  Extents blocks(x.rank(), 1);
  blocks.back() = 0;
  return blocks;
}

Value zero_points(Value scales, DType dtype, double value) {
  return broadcast_to(scales.builder().scalar(dtype, value), scales.shape());
}

Value round_trip(Value x, const Extents& blocks, Value scales, Value offsets) {
  Builder& b = x.builder();
  return b.add(Dequantize{blocks},
               {b.add(Quantize{blocks}, {x, scales, offsets}), scales, offsets});
}

// Whether `x` comes out of a ReLU.
bool is_never_negative(Value x) {
  x = beneath_views(x);
  if (x.as<Pool>() != nullptr) return is_never_negative(x.operand(0));
  if (!x.is(ScalarOp::kMax) && !x.is(ScalarOp::kMin)) return false;
  for (size_t i = 0; i < 2; ++i) {
    if (uniform_value(x.operand(i)).value_or(-1) >= 0)
      return x.is(ScalarOp::kMax) || is_never_negative(x.operand(1 - i));
  }
  return false;
}

template <class Kind>
Value with_one_scale(Value x, const Encoding& encoding) {
  Builder& b = x.builder();
  const Shape ones(x.rank(), 1);
  return b.add(Kind{Extents(x.rank(), 0)},
               {x, reshape(b.scalar(DType::kF32, encoding.scale), ones),
                reshape(b.scalar(encoding.dtype, encoding.zero_point), ones)});
}

}  // namespace

Value rounded_by_samples(Value x, DType dtype) {
  const bool is_signed = dtype == DType::kU8 && !is_never_negative(x);
  const double limit = dtype != DType::kU8 ? Float8::kLargest : is_signed ? 127 : 255;
  Extents positions;
  for (int axis = 1; axis < x.rank(); ++axis) positions.push_back(axis);
  const Value scales =
      along_axes(x.builder().add(RowScale{.limit = limit}, {x}), positions, Reduce{ScalarOp::kMax});
  Extents blocks(x.rank(), 0);
  blocks[0] = 1;
  return round_trip(x, blocks, scales, zero_points(scales, dtype, is_signed ? 128 : 0));
}

Value smoothed(Value x, std::span<const float> shifts, std::span<const float> factors) {
  if (!shifts.empty()) x = x - row_constant(x.builder(), shifts);
  std::vector<float> inverses;
  for (const float factor : factors) inverses.push_back(1 / factor);
  return factors.empty() ? x : x * row_constant(x.builder(), inverses);
}

Value quantized(Value x, const Encoding& encoding) { return with_one_scale<Quantize>(x, encoding); }

Value dequantized(Value q, const Encoding& encoding) {
  return with_one_scale<Dequantize>(q, encoding);
}

Value dequantized_weights(Builder& b, const QuantizedColumns& weights) {
  const Value scales = b.constant(weights.scales);
  const int zero = weights.group > 0 ? kNibbleZero : 0;
  return b.add(Dequantize{{weights.group, 1}}, {b.constant(weights.values), scales,
                                                zero_points(scales, weights.values.dtype(), zero)});
}

Value dequantized_columns(const QuantizedColumns& weights, std::span<const float> factors,
                          Value indices) {
  Builder& b = indices.builder();
  const auto looked_up = [&](const Tensor& matrix) {
    return move_axis(gather(b.constant(matrix), indices, 1), 0, indices.rank());
  };
  const Value rows = cast(looked_up(weights.values), DType::kF32) * looked_up(weights.scales);
  return move_axis(smoothed(rows, {}, factors), indices.rank(), 0);
}

Value dequantized_lookup(const RoundedTable& table, Value indices) {
  Builder& b = indices.builder();
  const Value bytes = gather(b.constant(table.values), indices, 0);
  const Value scales = gather(b.constant(table.scales), indices, 0);
  const Value rows = b.add(Dequantize{blocks_by_rows(bytes)},
                           {bytes, scales, gather(b.constant(table.zero_points), indices, 0)});
  return table.factors.empty() ? rows : rows * row_constant(b, table.factors);
}

Value row_constant(Builder& b, std::span<const float> values) {
  return b.constant(Tensor(DType::kF32, {std::ssize(values)}, values.data()).clone());
}

}  // namespace quench
