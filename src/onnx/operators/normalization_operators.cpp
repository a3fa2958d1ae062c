// Norms over channels and space.
#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"

#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Where each group is a run in memory, and so one row.
Value normalize_runs(Value x, const Dim& groups, Value gain, Value bias, double epsilon) {
  const Dim area = product(std::span(x.shape()).subspan(2));
  const Value rows = reshape(x, {x.dim(0), groups, split_axis(x, 1, groups).dim(2) * area});
  const Value norm =
      reshape(x.builder().add(LayerNorm{epsilon}, {rows}), {x.dim(0), x.dim(1), area});
  return reshape(norm * reshape(gain, {x.dim(1), 1}) + reshape(bias, {x.dim(1), 1}), x.shape());
}

// Normalizes each group of neighbouring channels of x [N, C, spatial..] over all of space. `gain`
// and `bias` have an element for each channel. Channels come last while it computes, as they do in
// the convolutions around it.
Value normalize_groups(Value x, const Dim& groups, Value gain, Value bias, double epsilon) {
  if (x.dim(1) == 1 || is_any<Input>(x.node().op))
    return normalize_runs(x, groups, gain, bias, epsilon);
  Builder& b = x.builder();
  const Value pixels = to_channels_last(x);
  const Dim area = product(std::span(x.shape()).subspan(2));
  const Value grouped = split_axis(reshape(pixels, {x.dim(0), area, x.dim(1)}), 2, groups);
  const Value moments = b.add(Host{"group_moments"}, {grouped});
  Shape shape(x.rank(), 1);
  shape.front() = x.dim(0);
  shape.back() = x.dim(1);
  const Value mean = reshape(entry(moments, 0, 0), shape);
  const Value variance = reshape(entry(moments, 0, 1), shape);
  const Value factor = gain / map(kSqrt, variance + epsilon);
  return channels_first((pixels - mean) * factor + bias);
}

// An input with an element for each of `count` parts, repeated for the channels of each.
Value per_channel(const OnnxNode& node, size_t index, const Dim& count, Value x) {
  const Value given = shaped_as(cast(float_input(node, index), x.dtype()), {count},
                                index == 1 ? "the scale" : "the bias");
  if (count == x.dim(1)) return given;
  return reshape(broadcast_to(reshape(given, {count, 1}), {count, floor_div(x.dim(1), count)}),
                 {x.dim(1)});
}

// Exporters spell a group norm as an instance norm of [N, groups, rest]. This finds the tensor
// whose channels were grouped; without one, it gives `x`.
Value before_grouping(Value x) {
  if (x.as<Reshape>() == nullptr || x.operand(0).rank() < 3) return x;
  const Value source = x.operand(0);
  const bool is_grouped = source.dim(0) == x.dim(0) && source.dim(1).is_constant() &&
                          x.dim(1).is_constant() && x.dim(1) != 0 &&
                          source.dim(1).constant() % x.dim(1).constant() == 0;
  return is_grouped ? source : x;
}

Value instance_normalization(Builder& /*b*/, const OnnxNode& node) {
  const Value given = node.input(0);
  need_rank(given, std::max(given.rank(), 2));
  const Value x = cast(before_grouping(given), float_input(node, 0).dtype());
  const Dim groups = given.dim(1);
  const Value y = normalize_groups(x, groups, per_channel(node, 1, groups, x),
                                   per_channel(node, 2, groups, x), node.real("epsilon", 1e-5f));
  return reshape(cast(y, given.dtype()), given.shape());
}

// Before opset 21, scale and bias have an element for each group.
Value group_normalization(Builder& /*b*/, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  need_rank(x, std::max(x.rank(), 2));
  const Dim groups = positive_attribute(node, "num_groups");
  const Dim count = node.opset() < 21 ? groups : x.dim(1);
  const Value y = normalize_groups(x, groups, per_channel(node, 1, count, x),
                                   per_channel(node, 2, count, x), node.real("epsilon", 1e-5f));
  return cast(y, node.input(0).dtype());
}

Value mean_along(Value x, const Extents& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.dim(axis);
  return along_axes(x, axes, Reduce{kAdd}) / size_value(x.builder(), count, x.dtype());
}

// Also ONNX Runtime's SimplifiedLayerNormalization, which has the second output.
Results rms_normalization(Builder& /*b*/, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  const int64_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const Value inverse = inverse_root_mean_square(x, axis, node.real("epsilon", 1e-5f));
  const Value gain = broadcast_to(cast(float_input(node, 1), x.dtype()), x.shape());
  return std::vector{cast(x * inverse * gain, node.input(1).dtype()),
                     cast(inverse, dtype_of(node.integer("stash_type", 1)))};
}

// Rows are first divided by their largest size, so that no square leaves the type's range.
Value lp_normalization(Builder& /*b*/, const OnnxNode& node) {
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail(ErrorCode::kInvalidModel, "its p must be 1 or 2, but is {}", p);
  const int last = node.input(0).rank() - 1;
  const int64_t axis = resolve_axis(node.integer("axis", -1), last + 1);
  const auto divided = [](Value rows, Value by) {
    return rows / select(map(kEqual, by, filled(by, 0)), filled(by, 1), by);
  };
  const Value rows = move_axis(float_input(node, 0), axis, last);
  const Value x = divided(rows, row_reduce(kMax, map(kAbs, rows)));
  const Value norm = p == 1 ? row_reduce(kAdd, map(kAbs, x)) : map(kSqrt, row_reduce(kAdd, x * x));
  return cast(move_axis(divided(x, norm), last, axis), node.input(0).dtype());
}

Value mean_variance_normalization(Builder& /*b*/, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  Extents axes = resolve_axes(node.integers("axes", {0, 2, 3}), x.rank());
  if (axes.empty()) axes = axes_from(0, x.rank());
  const Value centred = x - mean_along(x, axes);
  const Value deviation = map(kSqrt, mean_along(centred * centred, axes));
  return cast(centred / (deviation + node.real("epsilon", 1e-9f)), node.input(0).dtype());
}

Value local_response_normalization(Builder& b, const OnnxNode& node) {
  const Value x = to_channels_last(float_input(node, 0));
  const int64_t size = positive_attribute(node, "size");
  // A window that is wider than this takes in nothing more.
  const auto reach = [&](int64_t wanted) {
    return x.dim(-1).is_constant() ? std::min(wanted, x.dim(-1).constant()) : wanted;
  };
  const int64_t before = reach((size - 1) / 2);
  const int64_t after = reach(size / 2);
  const Value ones = broadcast_to(b.scalar(x.dtype(), 1), {1, before + 1 + after});
  const Value sums = correlate(pad(x * x, x.rank() - 1, before, after), ones, 1, x.dim(-1));
  const Value base =
      sums * (node.real("alpha", 1e-4f) / static_cast<double>(size)) + node.real("bias", 1);
  const double beta = node.real("beta", 0.75);
  const Value root = map(kSqrt, base);
  const Value power =
      beta == 0.75 ? root * map(kSqrt, root) : map(kPower, base, filled(base, beta));
  return cast(channels_first(x / power), node.input(0).dtype());
}

}  // namespace

std::vector<Operator> normalization_operators() {
  return {
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},

      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      {"SimplifiedLayerNormalization", rms_normalization},
  };
}

}  // namespace quench::onnx
