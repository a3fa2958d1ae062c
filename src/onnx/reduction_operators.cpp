// Operators that fold or normalize along axes.
#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators.h"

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

// `folded` has size 1 along `axes`.
Value apply_keepdims(const OnnxNode& node, Value folded, const Extents& axes) {
  if (node.integer("keepdims", 1) != 0) return folded;
  Shape kept;
  for (int axis = 0; axis < folded.rank(); ++axis) {
    if (!std::binary_search(axes.begin(), axes.end(), axis)) kept.push_back(folded.dim(axis));
  }
  return reshape(folded, kept);
}

// Folds `x` along the node's axes, and applies `finish` before keepdims drops them.
Value reduce(const OnnxNode& node, ScalarOp op, Value x,
             const std::function<Value(Value)>& finish = {}) {
  const Extents axes = reduced_axes(node);
  const DType stored = x.dtype() == DType::kBool ? DType::kU8 : x.dtype();
  const Value result = cast(along_axes(cast(x, stored), axes, Reduce{op}), x.dtype());
  return apply_keepdims(node, finish ? finish(result) : result, axes);
}

// A half type cannot hold every count, square or sum on the way to a result that it can hold.
Value widened(Value x) { return is_half(x.dtype()) ? cast(x, DType::kF32) : x; }

template <ScalarOp kOp>
Value reduce_with(Builder& /*b*/, const OnnxNode& node) {
  return reduce(node, kOp, node.input(0));
}

Value reduce_mean(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  Dim count = 1;
  for (const int64_t axis : reduced_axes(node)) count = count * x.dim(axis);
  return reduce(node, kAdd, widened(x), [&](Value sum) {
    return cast(sum / size_value(b, count, sum.dtype()), x.dtype());
  });
}

Value reduce_sum_square(Builder& /*b*/, const OnnxNode& node) {
  const Value x = widened(node.input(0));
  return reduce(node, kAdd, x * x, [&](Value sum) { return cast(sum, node.input(0).dtype()); });
}

Value reduce_l1(Builder& /*b*/, const OnnxNode& node) {
  return reduce(node, kAdd, map(kAbs, node.input(0)));
}

Value reduce_l2(Builder& /*b*/, const OnnxNode& node) {
  const DType dtype = node.input(0).dtype();
  const Value x = is_float(dtype) ? widened(node.input(0)) : cast(node.input(0), DType::kF64);
  return reduce(node, kAdd, x * x, [&](Value sum) { return cast(map(kSqrt, sum), dtype); });
}

// Among the positions that hold the extreme, the first or the last. A NaN is the extreme.
template <ScalarOp kExtreme>
Value position_of(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", 0), x.rank());
  b.require({Check::Relation::kAtMost, 1, x.dim(axis), "an empty axis has no extreme"});
  Value found = map(kEqual, x, along_axes(x, {axis}, Reduce{kExtreme}));
  if (is_float(x.dtype())) found = map(kOr, found, map(kIsNan, x));
  const bool last = node.integer("select_last_index", 0) != 0;
  const Value candidates = select(found, positions(b, x.dim(axis), axis, x.rank()),
                                  size_value(b, last ? Dim(0) : x.dim(axis)));
  return apply_keepdims(node, along_axes(candidates, {axis}, Reduce{last ? kMax : kMin}), {axis});
}

// Each element is a masked sum of its whole row. That is quadratic work, which suits the use that
// transformers make of it: numbering the tokens that are not padding.
Value cumulative_sum(Builder& b, const OnnxNode& node) {
  const Extents given = node.integers(1);
  if (given.size() != 1) fail(ErrorCode::kInvalidModel, "it needs one axis");
  const int last = node.input(0).rank() - 1;
  const int64_t axis = resolve_axis(given[0], last + 1);
  const Value x = move_axis(node.input(0), axis, last);
  Value term = positions(b, x.dim(last), 1, 2);
  Value total = positions(b, x.dim(last), 0, 2);
  if (node.integer("reverse", 0) != 0) std::swap(term, total);
  const Value counts = map(node.integer("exclusive", 0) != 0 ? kLess : kLessEqual, term, total);
  Shape rows = x.shape();
  rows.insert(rows.begin() + last, 1);
  const Value sums = row_reduce(kAdd, select(counts, reshape(x, rows), b.scalar(x.dtype(), 0)));
  return move_axis(reshape(sums, x.shape()), last, axis);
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
  const Value x = widened(node.input(0));
  const Value shifted = x - along_axes(x, axes, Reduce{kMax});
  return cast(shifted - map(kLog, along_axes(map(kExp, shifted), axes, Reduce{kAdd})),
              node.input(0).dtype());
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
      {"ArgMax", position_of<kMax>},
      {"ArgMin", position_of<kMin>},
      {"CumSum", cumulative_sum},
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
