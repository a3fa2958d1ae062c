#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators/convolution_operators.h"
#include "onnx/operators/sliding.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Before opset 9, spatial=0 gives each element of a sample statistics of its own.
bool is_per_element(const OnnxNode& node) {
  return node.integer("spatial", 1) == 0 && node.input(1).rank() > 1;
}

Value parameter(const OnnxNode& node, size_t input, Value x) {
  const Value values = cast(node.input(input), x.dtype());
  if (is_per_element(node)) return broadcast_to(values, {x.shape().begin() + 1, x.shape().end()});
  return per_channel(values, x.dim(1), x.rank(), "the batch norm");
}

// Over all that shares statistics.
Value batch_mean(const OnnxNode& node, Value x) {
  Extents axes = {0};
  Dim count = x.dim(0);
  for (int axis = 2; axis < x.rank() && !is_per_element(node); ++axis) {
    axes.push_back(axis);
    count = count * x.dim(axis);
  }
  return along_axes(x, axes, Reduce{kAdd}) / size_value(x.builder(), count, x.dtype());
}

Results batch_normalization(Builder& /*b*/, const OnnxNode& node) {
  const Value input = node.input(0);
  if (!is_float(input.dtype()) || input.rank() == 0) {
    fail(ErrorCode::kInvalidModel, "it needs an array of floats, but has {}",
         to_string(input.type()));
  }
  Value x = is_half(input.dtype()) ? cast(input, DType::kF32) : input;
  if (x.rank() == 1) x = reshape(x, {x.dim(0), 1});
  const auto gain = [&](Value variance) {
    return parameter(node, 1, x) / map(kSqrt, variance + node.real("epsilon", 1e-5f));
  };
  const auto finish = [&](Value y) { return cast(reshape(y, input.shape()), input.dtype()); };

  const bool is_training =
      node.opset() >= 14 ? node.integer("training_mode", 0) != 0 : node.has_output(1);
  if (!is_training) {
    // In the form that folds into a convolution.
    const Value scale = gain(parameter(node, 4, x));
    return finish(x * scale + (parameter(node, 2, x) - parameter(node, 3, x) * scale));
  }
  const Value mean = batch_mean(node, x);
  const Value variance = batch_mean(node, (x - mean) * (x - mean));
  const auto like = [&](size_t index, Value statistic) {
    return cast(reshape(statistic, node.input(index).shape()), node.input(index).dtype());
  };
  const double momentum = node.real("momentum", 0.9f);
  const auto running = [&](size_t index, Value current) {
    return like(index, parameter(node, index, x) * momentum + current * (1 - momentum));
  };
  return std::vector{finish((x - mean) * gain(variance) + parameter(node, 2, x)), running(3, mean),
                     running(4, variance), like(3, mean), like(4, variance)};
}

}  // namespace

std::vector<Operator> batch_norm_operators() {
  return {{"BatchNormalization", batch_normalization}};
}

}  // namespace quench::onnx
