// Convolutions of bytes. Their sums are exact.
#include "base/arrays.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/windows.h"
#include "onnx/convolution_operators.h"
#include "onnx/sliding.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// A scale or zero point, for the whole tensor or for each of `channels`.
Value parameter(Value values, const Dim& channels) {
  if (values.rank() > 1) need_rank(values, 1);
  return broadcast_to(values, {channels});
}

struct Bytes {
  Value values;
  // For each index along the last axis, or one for all.
  Value zero_point;

  // The same numbers in that type.
  Bytes as(DType dtype) const {
    const auto flipped = [&](Value x) {
      return cast(map(kBitXor, cast(x, DType::kU8), x.builder().scalar(DType::kU8, 128)), dtype);
    };
    return values.dtype() == dtype ? *this : Bytes{flipped(values), flipped(zero_point)};
  }
  Value centred(DType dtype) const { return cast(values, dtype) - cast(zero_point, dtype); }
};

Bytes bytes_of(const OnnxNode& node, Value values, size_t zero_point, const Dim& channels) {
  const DType dtype = values.dtype();
  const Value zero =
      node.has_input(zero_point) ? node.input(zero_point) : values.builder().scalar(dtype, 0);
  if ((dtype != DType::kU8 && dtype != DType::kI8) || zero.dtype() != dtype) {
    fail(ErrorCode::kInvalidModel,
         "it needs bytes with zero points of their type, but has {} and {}", name_of(dtype),
         name_of(zero.dtype()));
  }
  return {values, parameter(zero, channels)};
}

// Through the 8-bit product, which subtracts 128 from x; the rest of each zero point follows it.
Value multiply_windows(const Bytes& x, const Bytes& weights, const Sliding& sliding) {
  Builder& b = x.values.builder();
  const Dim& depth = weights.values.dim(0);
  const Value windows = windows_of(x.values, sliding, x.zero_point);
  Shape shape(windows.shape().begin(), windows.shape().end() - 1);
  shape.back() = depth;
  const Value rows = reshape(windows, shape);
  const Value column_sums =
      reshape(along_axes(weights.centred(DType::kI32), {0}, Reduce{kAdd}), {weights.values.dim(1)});
  const Value sums =
      matmul(rows, weights.values) - (cast(x.zero_point, DType::kI32) + -128) * column_sums;
  if (uniform_value(weights.zero_point) == 0) return sums;
  // A product is the quickest way to the sums of the rows.
  const Value ones = depth.is_constant()
                         ? b.constant(tensor_of(DType::kI8, {depth.constant(), 1},
                                                std::vector<double>(depth.constant(), 1)))
                         : broadcast_to(b.scalar(DType::kI8, 1), {depth, 1});
  return sums - matmul(rows, ones) * cast(weights.zero_point, DType::kI32);
}

// In i32, as [N, M, spatial..].
Value integer_sums(const OnnxNode& node, size_t weights_input, size_t x_zero, size_t weights_zero) {
  // No sum of this many products of two differences of bytes exceeds the 24 bits of a float.
  constexpr int64_t kExactInFloats = (1 << 24) / (255 * 255);
  const Convolution conv = convolution_of(node, node.input(0), node.input(weights_input));
  const Bytes x = bytes_of(node, conv.x, x_zero, 1);
  const Bytes weights = bytes_of(node, conv.weights, weights_zero, conv.weights.dim(1));
  if (conv.op.groups == 1)
    return channels_first(
        multiply_windows(x.as(DType::kU8), weights.as(DType::kI8), conv.op.sliding));
  const DType dtype =
      provably_at_most(conv.weights.dim(0), kExactInFloats) ? DType::kF32 : DType::kI32;
  const Value sums = conv.x.builder().add(conv.op, {x.centred(dtype), weights.centred(dtype)});
  return channels_first(cast(sums, DType::kI32));
}

Value conv_integer(Builder& /*b*/, const OnnxNode& node) { return integer_sums(node, 1, 2, 3); }

Value q_linear_conv(Builder& /*b*/, const OnnxNode& node) {
  const Value sums = channels_last(with_bias(node, 8, integer_sums(node, 3, 2, 5)));
  const auto floats = [&](size_t input, const Dim& channels) {
    return parameter(cast(node.input(input), DType::kF32), channels);
  };
  const Value scale = floats(1, 1) * floats(4, sums.dim(-1)) / floats(6, 1);
  const Value rounded = map(kRound, cast(sums, DType::kF32) * scale) + floats(7, 1);
  // The cast saturates.
  return channels_first(cast(rounded, node.input(7).dtype()));
}

}  // namespace

std::vector<Operator> integer_convolution_operators() {
  return {
      {"ConvInteger", conv_integer},
      {"QLinearConv", q_linear_conv},
  };
}

}  // namespace quench::onnx
