// Convolutions of bytes.
#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/windows.h"
#include "onnx/arguments.h"
#include "onnx/operators/convolution_operators.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/sliding.h"

namespace quench::onnx {
namespace {

// Sums of (x - zero_point) * weights, for u8 by i8.
Value sums_about(Conv op, Value x, Value zero_point, Value weights) {
  Builder& b = x.builder();
  if (const std::optional<double> known = uniform_value(zero_point)) {
    op.summing.zero_point = static_cast<int64_t>(*known);
    return b.add(op, {x, weights});
  }
  const Value column_sums = reshape(
      along_axes(cast(weights, DType::kI32), {0}, Reduce{ScalarOp::kAdd}), {weights.dim(1)});
  const Value excess =
      (cast(zero_point, DType::kI32) + static_cast<double>(-op.summing.zero_point)) * column_sums;
  x = with_padding_inside(x, op.sliding, zero_point);
  return b.add(op, {x, weights}) - excess;
}

// For each output, the sum of x - zero_point over what it reads. A convolution is the quickest way.
Value window_sums(const Convolution& conv, Value x, Value zero_point) {
  Builder& b = x.builder();
  const int64_t groups = conv.op.groups;
  Value ones = broadcast_to(b.scalar(DType::kI8, 1), {conv.weights.dim(0), groups});
  if (const std::optional<Extents> shape = static_extents(ones.shape()))
    ones = b.constant(strided_copy(tensor_of(DType::kI8, {}, {{1}}), *shape, {{0, 0}}));
  const Value sums = sums_about(conv.op, x, zero_point, ones);
  const Dim& outputs = conv.weights.dim(1);
  if (groups == 1 || outputs == groups) return sums;
  return gather(sums, b.add(Iota{outputs}) / size_value(b, floor_div(outputs, groups)),
                sums.rank() - 1);
}

Value conv_integer(Builder& /*b*/, const OnnxNode& node) {
  const Value x = as_bytes_of(DType::kU8, node.input(0));
  const Convolution conv = convolution_of(node, x, as_bytes_of(DType::kI8, node.input(1)));
  const Value x_zero =
      as_bytes_of(DType::kU8, reshape(zero_point_input(node, 2, node.input(0)), {}));
  const Value weights_zero = broadcast_to(
      as_bytes_of(DType::kI8, zero_point_input(node, 3, node.input(1))), {conv.weights.dim(1)});
  if (uniform_value(weights_zero) == 0)
    return channels_first(sums_about(conv.op, conv.x, x_zero, conv.weights));
  const Value windows = window_sums(conv, conv.x, x_zero);
  const Value sums = sums_about(conv.op, conv.x, x_zero, conv.weights);
  return channels_first(sums - windows * cast(weights_zero, DType::kI32));
}

// ONNX Runtime's own form may have its channels last.
Value q_linear_conv(Builder& b, const OnnxNode& node) {
  const bool is_last = node.integer("channels_last", 0) != 0;
  const Value x = dequantized_input(node, 0);
  need_rank(x, std::max(x.rank(), 3));
  const Convolution conv =
      convolution_of(node, is_last ? channels_first(x) : x, dequantized_input(node, 3, 0));
  Value y = b.add(conv.op, {conv.x, conv.weights});
  if (node.has_input(8)) {
    const Value scale = as_real(scalar_input(node, 1)) * flattened(as_real(node.input(4)));
    y = y + cast(shaped_as(node.input(8), {y.dim(-1)}, "the bias"), y.dtype()) * scale;
  }
  return quantized_result(node, 6, is_last ? y : channels_first(y), node.input(0).dtype());
}

}  // namespace

std::vector<Operator> integer_convolution_operators() {
  return {
      {"ConvInteger", conv_integer},
      {"QLinearConv", q_linear_conv},
      {"com.microsoft.QLinearConv", q_linear_conv},
  };
}

}  // namespace quench::onnx
