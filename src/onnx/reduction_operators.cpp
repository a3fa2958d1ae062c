// Operators that fold or normalize along axes.
#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "ir/compose.h"
#include "onnx/node.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

Extents axes_from(int64_t first, int rank) {
  Extents axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Extents reduced_axes(const OnnxNode& node) {
  const int rank = node.input(0).rank();
  const Extents axes = resolve_axes(node.attribute_or_input("axes", 1), rank);
  return axes.empty() && node.integer("noop_with_empty_axes", 0) == 0 ? axes_from(0, rank) : axes;
}

// Folds `x` along the node's axes, and applies `finish` before keepdims drops them.
Value reduce(const OnnxNode& node, ScalarOp op, Value x,
             const std::function<Value(Value)>& finish = {}) {
  const Extents axes = reduced_axes(node);
  const DType stored = x.dtype() == DType::kBool ? DType::kU8 : x.dtype();
  Value result = cast(along_axes(cast(x, stored), axes, Reduce{op}), x.dtype());
  if (finish) result = finish(result);
  if (node.integer("keepdims", 1) != 0) return result;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::binary_search(axes.begin(), axes.end(), axis)) kept.push_back(x.dim(axis));
  }
  return reshape(result, kept);
}

template <ScalarOp kOp>
Value reduce_with(Builder& /*b*/, const OnnxNode& node) {
  return reduce(node, kOp, node.input(0));
}

Value reduce_mean(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  Dim count = 1;
  for (const int64_t axis : reduced_axes(node)) count = count * x.dim(axis);
  // A half type cannot hold every count, nor the sum.
  const DType wide = is_half(x.dtype()) ? DType::kF32 : x.dtype();
  return reduce(node, kAdd, cast(x, wide),
                [&](Value sum) { return cast(sum / size_value(b, count, wide), x.dtype()); });
}

Value reduce_sum_square(Builder& /*b*/, const OnnxNode& node) {
  return reduce(node, kAdd, node.input(0) * node.input(0));
}

Value reduce_l1(Builder& /*b*/, const OnnxNode& node) {
  return reduce(node, kAdd, map(kAbs, node.input(0)));
}

Value reduce_l2(Builder& /*b*/, const OnnxNode& node) {
  const DType dtype = node.input(0).dtype();
  const Value x = is_float(dtype) ? node.input(0) : cast(node.input(0), DType::kF64);
  return reduce(node, kAdd, x * x, [&](Value sum) { return cast(map(kSqrt, sum), dtype); });
}

// Before opset 13, the axis and all later ones are normalized together.
Extents softmax_axes(const OnnxNode& node) {
  const int rank = node.input(0).rank();
  if (node.opset() >= 13) return {resolve_axis(node.integer("axis", -1), rank)};
  return axes_from(resolve_axis(node.integer("axis", 1), rank), rank);
}

Value softmax(Builder& /*b*/, const OnnxNode& node) {
  return along_axes(node.input(0), softmax_axes(node), Softmax{});
}

Value log_softmax(Builder& /*b*/, const OnnxNode& node) {
  const Extents axes = softmax_axes(node);
  const Value shifted = node.input(0) - along_axes(node.input(0), axes, Reduce{kMax});
  return shifted - map(kLog, along_axes(map(kExp, shifted), axes, Reduce{kAdd}));
}

Results layer_normalization(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const Extents axes = axes_from(resolve_axis(node.integer("axis", -1), x.rank()), x.rank());
  const double epsilon = node.real("epsilon", 1e-5f);
  Value y = along_axes(x, axes, LayerNorm{epsilon}) * broadcast_to(node.input(1), x.shape());
  if (node.has_input(2)) y = y + broadcast_to(node.input(2), x.shape());
  if (node.output_count() == 1) return y;

  const Value wide = cast(x, dtype_of(node.integer("stash_type", 1)));
  const Value count = size_value(b, product(std::span(x.shape()).subspan(axes[0])), wide.dtype());
  const Value mean = along_axes(wide, axes, Reduce{kAdd}) / count;
  const Value variance = along_axes((wide - mean) * (wide - mean), axes, Reduce{kAdd}) / count;
  return std::vector{y, mean, filled(variance, 1) / map(kSqrt, variance + epsilon)};
}

}  // namespace

std::vector<Operator> reduction_operators() {
  return {
      {"LayerNormalization", layer_normalization},
      {"LogSoftmax", log_softmax},
      {"ReduceL1", reduce_l1},
      {"ReduceL2", reduce_l2},
      {"ReduceMax", reduce_with<kMax>},
      {"ReduceMean", reduce_mean},
      {"ReduceMin", reduce_with<kMin>},
      {"ReduceProd", reduce_with<kMultiply>},
      {"ReduceSum", reduce_with<kAdd>},
      {"ReduceSumSquare", reduce_sum_square},
      {"Softmax", softmax},
  };
}

}  // namespace quench::onnx
