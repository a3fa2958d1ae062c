#include "onnx/operators/convolution_operators.h"

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/transposed_conv.h"
#include "ir/windows.h"
#include "onnx/operators.h"
#include "onnx/operators/sliding.h"

namespace quench::onnx {
namespace {

int64_t groups_of(const OnnxNode& node) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) fail(ErrorCode::kInvalidModel, "it cannot have {} groups", groups);
  return groups;
}

// The attribute kernel_shape repeats what the weights say.
Value with_stated_kernel(const OnnxNode& node, Value weights) {
  const size_t spatial = spatial_sizes(weights).size();
  if (node.integers("kernel_shape", {}).empty()) return weights;
  int64_t axis = 2;
  for (const Dim& size : kernel_of(node, spatial))
    weights = with_size(weights, axis++, size, "kernel_shape");
  return weights;
}

// With a size along axis 0 that is provably a multiple of `groups`.
Value in_groups(Value weights, int64_t groups) {
  return with_size(weights, 0, floor_div(weights.dim(0), groups) * groups,
                   fmt::format("a convolution in {} groups", groups));
}

// [M, C / groups, kernel..]  ->  [taps * C / groups, M]
Value weight_matrix(Value weights) {
  const Dim taps = product(spatial_sizes(weights));
  const Value by_tap = reshape(weights, {weights.dim(0), weights.dim(1), taps});
  return reshape(transpose(by_tap, {2, 1, 0}), {taps * weights.dim(1), weights.dim(0)});
}

Value conv(Builder& b, const OnnxNode& node) {
  const auto [op, x, weights] = convolution_of(node, node.input(0), node.input(1));
  return with_bias(node, 2, channels_first(b.add(op, {x, weights})));
}

// Negative at the end where the result is to reach beyond the last tap.
Sliding transposed_sliding(const OnnxNode& node, const Shape& sizes, const Shape& kernel) {
  const size_t spatial = sizes.size();
  Sliding sliding = sliding_of(node, sizes, kernel);
  const Extents extra = axis_list(node, "output_padding", spatial, 0);
  const AutoPad mode = auto_pad_of(node);
  // Some writers include the batch and the channels.
  const size_t stated = node.integers("output_shape", {}).size();
  const Extents wanted =
      axis_list(node, "output_shape", stated == spatial + 2 ? stated : spatial, 1);
  for (size_t i = 0; i < spatial; ++i) {
    if (stated > 0 || mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower) {
      const Dim size =
          stated > 0 ? wanted[wanted.size() - spatial + i] : sizes[i] * sliding.strides[i];
      const Dim total =
          (sizes[i] - 1) * sliding.strides[i] + reach_of(sliding, i) + extra[i] - size;
      share_padding(sliding, i, max(total, 0), mode);
      sliding.pads[i + spatial] = total - sliding.pads[i];
    }
    sliding.pads[i + spatial] = sliding.pads[i + spatial] - extra[i];
  }
  return sliding;
}

Value conv_transpose(Builder& /*b*/, const OnnxNode& node) {
  const int64_t groups = groups_of(node);
  const Value weights = in_groups(with_stated_kernel(node, node.input(1)), groups);
  need_rank(node.input(0), weights.rank());
  const Value x = with_size(node.input(0), 1, weights.dim(0), "the transposed convolution");
  const Shape kernel = spatial_sizes(weights);
  if (!static_extents(kernel)) {
    fail(ErrorCode::kUnsupported, "its kernel's size {} must be constant; fix it with --shape",
         to_string(kernel));
  }
  // [groups, C / groups, M / groups, taps]  ->  [kernel.., C / groups, M]
  const Dim inputs = floor_div(weights.dim(0), groups);
  const Value by_group = reshape(weights, {groups, inputs, weights.dim(1), product(kernel)});
  Shape shape = kernel;
  shape.insert(shape.end(), {inputs, weights.dim(1) * groups});
  const Value y =
      transposed_conv(channels_last(x), reshape(transpose(by_group, {3, 1, 0, 2}), shape),
                      {transposed_sliding(node, spatial_sizes(x), kernel), groups});
  return with_bias(node, 2, channels_first(y));
}

}  // namespace

Convolution convolution_of(const OnnxNode& node, Value x, Value weights) {
  weights = in_groups(with_stated_kernel(node, weights), groups_of(node));
  need_rank(x, weights.rank());
  const Conv op = {sliding_of(node, spatial_sizes(x), spatial_sizes(weights)), groups_of(node)};
  x = with_size(x, 1, weights.dim(1) * op.groups, "the convolution");
  need_room(x, op.sliding);
  return {op, channels_last(x), weight_matrix(weights)};
}

Value with_bias(const OnnxNode& node, size_t input, Value y) {
  if (!node.has_input(input)) return y;
  return y + per_channel(node.input(input), y.dim(1), y.rank(), "the bias");
}

std::vector<Operator> convolution_operators() {
  std::vector<Operator> operators = {
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
  };
  for (const auto family :
       {integer_convolution_operators, pooling_operators, resize_operators, batch_norm_operators}) {
    for (Operator& entry : family()) operators.push_back(std::move(entry));
  }
  return operators;
}

}  // namespace quench::onnx
