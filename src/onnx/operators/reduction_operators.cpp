// Operators that fold or normalize along axes.
#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"
#include "onnx/operators/logarithm.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// A reduction folds `x` along `axes`, and gives the result the shape `result`.
struct Folding {
  Value x;
  Extents axes;
  Shape result;
};

Folding constant_folding(const OnnxNode& node, bool keeps_axes) {
  const Value x = node.input(0);
  Extents axes = resolve_axes(node.attribute_or_input("axes", 1), x.rank());
  if (axes.empty() && node.integer("noop_with_empty_axes", 0) == 0) axes = axes_from(0, x.rank());
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_folded = std::ranges::binary_search(axes, axis);
    if (!is_folded || keeps_axes) result.push_back(is_folded ? 1 : x.dim(axis));
  }
  return {x, axes, result};
}

// Each axis is split into a kept and a folded one, of which one has size 1.
Folding run_time_folding(Builder& b, const OnnxNode& node, bool keeps_axes) {
  const Value x = node.input(0);
  const int rank = x.rank();
  const RunTimeAxes axes(list_input(node, 1), rank);
  const Value is_folded = axes.merge(b.scalar(DType::kBool, 1), b.scalar(DType::kBool, 0));
  const Value own = sizes_value(b, x.shape());
  const Value one = size_value(b, 1);
  // Through a copy, so that the three lists are read as one.
  const Shape sizes = sizes_in(map(
      kCopy,
      concat({{select(is_folded, one, own), select(is_folded, own, one), axes.in_order(own)}}, 0)));
  Shape split;
  Extents folded;
  for (int axis = 0; axis < rank; ++axis) {
    split.insert(split.end(), {sizes[axis], sizes[rank + axis]});
    folded.push_back(2 * axis + 1);
  }
  return {reshape(x, split), folded,
          keeps_axes ? Shape(sizes.begin(), sizes.begin() + rank)
                     : Shape(sizes.end() - rank + axes.count(), sizes.end())};
}

template <Value (*kFold)(Value x, const Extents& axes)>
Value reduce(Builder& b, const OnnxNode& node) {
  const bool keeps_axes = node.integer("keepdims", 1) != 0;
  const Folding folding = is_constant(node, 1) ? constant_folding(node, keeps_axes)
                                               : run_time_folding(b, node, keeps_axes);
  return reshape(cast(kFold(folding.x, folding.axes), folding.x.dtype()), folding.result);
}

template <ScalarOp kOp>
Value fold_with(Value x, const Extents& axes) {
  return along_axes(x.dtype() == DType::kBool ? cast(x, DType::kU8) : x, axes, Reduce{kOp});
}

Value sum(Value x, const Extents& axes) { return fold_with<kAdd>(x, axes); }

// A half type or a narrow integer cannot hold every count or sum on the way to a result that it
// can.
Value widened(Value x) {
  if (is_float(x.dtype())) return as_real(x);
  return size_of(x.dtype()) < sizeof(int64_t) ? cast(x, DType::kI64) : x;
}

Value mean(Value x, const Extents& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.dim(axis);
  const Value total = sum(widened(x), axes);
  // ONNX leaves the mean of nothing open. PyTorch's EmbeddingBag needs it to be 0.
  return total / size_value(x.builder(), max(count, 1), total.dtype());
}

Value sum_of_squares(Value x, const Extents& axes) { return sum(widened(x) * widened(x), axes); }
Value l1_norm(Value x, const Extents& axes) { return sum(map(kAbs, x), axes); }
Value l2_norm(Value x, const Extents& axes) { return map(kSqrt, sum_of_squares(as_real(x), axes)); }
Value log_sum(Value x, const Extents& axes) { return logarithm(sum(as_real(x), axes)); }

// Less the largest element, no power overflows. An infinite one would make NaN, so it is left in.
Value log_sum_exp(Value x, const Extents& axes) {
  x = as_real(x);
  const Value largest = fold_with<kMax>(x, axes);
  const Value is_finite =
      map(kLess, map(kAbs, largest), filled(largest, std::numeric_limits<double>::infinity()));
  const Value shift = select(is_finite, largest, filled(largest, 0));
  return log_sum(map(kExp, x - shift), axes) + shift;
}

Value softmax(Builder& /*b*/, const OnnxNode& node) {
  return along_axes(node.input(0), softmax_axes(node), Softmax{});
}

Value log_softmax(Builder& /*b*/, const OnnxNode& node) {
  const Extents axes = softmax_axes(node);
  const Value x = as_real(node.input(0));
  const Value shifted = x - along_axes(x, axes, Reduce{kMax});
  return cast(shifted - logarithm(along_axes(map(kExp, shifted), axes, Reduce{kAdd})),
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
      {"LayerNormalization", layer_normalization},
      {"LogSoftmax", log_softmax},
      {"ReduceL1", reduce<l1_norm>},
      {"ReduceL2", reduce<l2_norm>},
      {"ReduceLogSum", reduce<log_sum>},
      {"ReduceLogSumExp", reduce<log_sum_exp>},
      {"ReduceMax", reduce<fold_with<kMax>>},
      {"ReduceMean", reduce<mean>},
      {"ReduceMin", reduce<fold_with<kMin>>},
      {"ReduceProd", reduce<fold_with<kMultiply>>},
      {"ReduceSum", reduce<sum>},
      {"ReduceSumSquare", reduce<sum_of_squares>},
      {"Softmax", softmax},
  };
}

}  // namespace quench::onnx
