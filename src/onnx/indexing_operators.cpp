// Operators that pick, cut and join elements.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// An index that may count from the end, clamped to low..high.
Dim slice_bound(const Dim& index, const Dim& size, const Dim& low, const Dim& high) {
  // Exporters write "to the end" as the largest 32- or 64-bit integer.
  constexpr int64_t kEnd = std::numeric_limits<int32_t>::max();
  if (index.is_constant() && index.constant() >= kEnd) return high;
  if (index.is_constant() && index.constant() <= -kEnd) return min(low, high);
  const Dim is_negative = min(max(-index, 0), 1);
  return min(max(index + is_negative * size, low), high);
}

Value slice_axis(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  if (step == 0) fail(ErrorCode::kInvalidModel, "its step is 0");
  step = std::clamp<int64_t>(step, std::numeric_limits<int32_t>::min(),
                             std::numeric_limits<int32_t>::max());
  const Dim& size = x.dim(axis);
  const Dim highest = step > 0 ? size : size - 1;
  const Dim first = slice_bound(start, size, 0, highest);
  const Dim last = slice_bound(end, size, step > 0 ? 0 : -1, highest);
  const Dim distance = max(step > 0 ? last - first : first - last, 0);
  return slice(x, {axis, first, floor_div(distance + std::abs(step) - 1, std::abs(step)), step});
}

Value slice_axes(Builder& /*b*/, const OnnxNode& node) {
  const bool as_attributes = node.opset() < 10;
  const std::vector<Dim> starts =
      as_attributes ? to_shape(node.integers("starts", {})) : node.dims(1);
  const std::vector<Dim> ends = as_attributes ? to_shape(node.integers("ends", {})) : node.dims(2);
  Extents axes = node.attribute_or_input("axes", 3);
  if (axes.empty()) {
    axes.resize(starts.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  const Extents steps = node.has_input(4) ? node.integers(4) : Extents(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail(ErrorCode::kInvalidModel, "its starts, ends, axes and steps differ in length");
  }
  Value x = node.input(0);
  resolve_axes(axes, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, resolve_axis(axes[i], x.rank()), starts[i], ends[i], steps[i]);
  }
  return x;
}

Results split(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", 0), x.rank());
  const auto count = static_cast<int64_t>(node.output_count());
  std::vector<Dim> sizes = node.has_input(1) ? node.dims(1) : to_shape(node.integers("split", {}));
  if (sizes.empty() && count > 0) {
    sizes.assign(count, floor_div(x.dim(axis) + count - 1, count));
    sizes.back() = x.dim(axis) - sizes[0] * (count - 1);
  }
  const Value whole =
      with_size(x, axis, std::accumulate(sizes.begin(), sizes.end(), Dim(0)), "splitting");
  std::vector<Value> pieces;
  Dim start = 0;
  for (const Dim& size : sizes) {
    pieces.push_back(slice(whole, {axis, start, size}));
    start = start + size;
  }
  return pieces;
}

Value concatenate(Builder& /*b*/, const OnnxNode& node) {
  return concat(node.inputs(), resolve_axis(node.integer("axis"), node.input(0).rank()));
}

Value gather_slices(Builder& /*b*/, const OnnxNode& node) {
  return gather(node.input(0), node.input(1),
                resolve_axis(node.integer("axis", 0), node.input(0).rank()));
}

// Looking an index up among the valid ones checks its range and resolves a negative one.
Value checked_index(Builder& b, Value index, const Dim& size) {
  return gather(b.add(Iota{size}), index, 0);
}

// table[coordinates[0], coordinates[1], .., :]
Value gather_at(Builder& b, Value table, std::span<const Value> coordinates) {
  Value flat = coordinates[0];
  for (int axis = 1; axis < std::ssize(coordinates); ++axis) {
    flat = flat * size_value(b, table.dim(axis)) + coordinates[axis];
  }
  Shape shape(table.shape().begin() + std::ssize(coordinates) - 1, table.shape().end());
  shape[0] = product(std::span(table.shape()).first(coordinates.size()));
  return gather(reshape(table, shape), flat, 0);
}

Value gather_elements(Builder& b, const OnnxNode& node) {
  const Value table = node.input(0);
  const Value indices = node.input(1);
  if (indices.rank() != table.rank()) fail(ErrorCode::kInvalidModel, "its inputs differ in rank");
  const int64_t chosen = resolve_axis(node.integer("axis", 0), table.rank());
  std::vector<Value> coordinates;
  for (int axis = 0; axis < table.rank(); ++axis) {
    const Value index =
        axis == chosen ? indices : positions(b, indices.dim(axis), axis, table.rank());
    coordinates.push_back(checked_index(b, index, table.dim(axis)));
  }
  return gather_at(b, table, coordinates);
}

Value gather_nd(Builder& b, const OnnxNode& node) {
  const Value table = node.input(0);
  const Value indices = node.input(1);
  const int last = static_cast<int>(resolve_axis(-1, indices.rank()));
  const int64_t batch_axes = node.integer("batch_dims", 0);
  const Dim& length = indices.dim(last);
  if (!length.is_constant() || length == 0 || batch_axes < 0 || batch_axes > last ||
      batch_axes + length.constant() > table.rank()) {
    fail(ErrorCode::kInvalidModel, "indices of shape {} do not fit data of shape {}",
         to_string(indices.shape()), to_string(table.shape()));
  }
  const Shape outer(indices.shape().begin(), indices.shape().end() - 1);
  std::vector<Value> coordinates;
  for (int64_t axis = 0; axis < batch_axes + length.constant(); ++axis) {
    const Value index = axis < batch_axes
                            ? positions(b, outer[axis], axis, last)
                            : reshape(slice(indices, {last, axis - batch_axes, 1}), outer);
    coordinates.push_back(checked_index(b, index, table.dim(axis)));
  }
  return gather_at(b, table, coordinates);
}

Value triangle(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  resolve_axis(-2, x.rank());
  const Value column = positions(b, x.dim(-1), 1, 2);
  Value diagonal = positions(b, x.dim(-2), 0, 2);
  if (node.has_input(1)) diagonal = diagonal + reshape(node.input(1), {});
  const bool upper = node.integer("upper", 1) != 0;
  return select(upper ? map(kLessEqual, diagonal, column) : map(kLessEqual, column, diagonal), x,
                filled(x, 0));
}

}  // namespace

std::vector<Operator> indexing_operators() {
  return {
      {"Concat", concatenate}, {"Gather", gather_slices}, {"GatherElements", gather_elements},
      {"GatherND", gather_nd}, {"Slice", slice_axes},     {"Split", split},
      {"Trilu", triangle},
  };
}

}  // namespace quench::onnx
