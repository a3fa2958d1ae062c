// Operators that cut and join tensors.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Exporters write "to the end" as the largest 32- or 64-bit integer.
constexpr int64_t kEnd = std::numeric_limits<int32_t>::max();

// An index that may count from the end, clamped to low..high.
Dim slice_bound(const Dim& index, const Dim& size, const Dim& low, const Dim& high) {
  if (index.is_constant() && index.constant() >= kEnd) return high;
  if (index.is_constant() && index.constant() <= -kEnd) return min(low, high);
  const Dim is_negative = min(max(-index, 0), 1);
  return min(max(index + is_negative * size, low), high);
}

Value slice_axis(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  if (step == 0) fail(ErrorCode::kInvalidModel, "its step is 0");
  step = std::clamp(step, -kEnd, kEnd);
  const Dim& size = x.dim(axis);
  const Dim highest = step > 0 ? size : size - 1;
  const Dim first = slice_bound(start, size, 0, highest);
  const Dim last = slice_bound(end, size, step > 0 ? 0 : -1, highest);
  const Dim distance = max(step > 0 ? last - first : first - last, 0);
  return slice(x, {axis, first, floor_div(distance + std::abs(step) - 1, std::abs(step)), step});
}

// A Slice's arguments, as i64 vectors of one length.
struct Ranges {
  Value starts;
  Value ends;
  Value axes;
  Value steps;
};

Ranges ranges_of(Builder& b, const OnnxNode& node) {
  const auto list = [&](std::string_view attribute, size_t index, const Extents& fallback) {
    if (node.has_input(index)) return list_input(node, index);
    return sizes_value(b, to_shape(node.integers(attribute, fallback)));
  };
  const Value starts = node.opset() < 10 ? list("starts", 1, {}) : list_input(node, 1);
  const int64_t count = starts.dim(0).constant();
  if (count > node.input(0).rank()) {
    fail(ErrorCode::kInvalidModel, "it has {} starts at rank {}", count, node.input(0).rank());
  }
  const Ranges ranges = {starts, list("ends", 2, {}), list("axes", 3, axes_from(0, count)),
                         list("steps", 4, Extents(count, 1))};
  if (ranges.ends.dim(0) != count || ranges.axes.dim(0) != count || ranges.steps.dim(0) != count) {
    fail(ErrorCode::kInvalidModel, "its starts, ends, axes and steps differ in length");
  }
  return ranges;
}

std::optional<Extents> constants_in(Value list) {
  const std::optional<std::vector<Dim>> dims = dims_in(list);
  return dims ? static_extents(*dims) : std::nullopt;
}

// The same rules as slice_axis(), as tensor ops. `axes` are constant.
Value slice_at_run_time(Builder& b, Value x, const Ranges& ranges, const Extents& axes) {
  const Value size = gather(sizes_value(b, x.shape()), ranges.axes, 0);
  const Value step = clamp(ranges.steps, -kEnd, kEnd);
  const Value lowest = clamp(step, -1, 0);
  const auto bound = [&](Value index, Value low) {
    const Value resolved = select(map(kLess, index, filled(index, 0)), index + size, index);
    return map(kMin, map(kMax, resolved, low), size + lowest);
  };
  const Value zero = filled(size, 0);
  const Value first = bound(ranges.starts, zero);
  const Value distance = map(kMax, (bound(ranges.ends, lowest) - first) * clamp(step, -1, 1), zero);
  const Value count = (distance + map(kAbs, step) + -1) / map(kAbs, step);
  const Shape read =
      sizes_in(clamp(concat({{first, count, step, step * -1}}, 0), 0, kLargestRunTimeSize));
  const std::optional<Extents> steps = constants_in(ranges.steps);
  const size_t n = axes.size();
  for (size_t i = 0; i < n; ++i) {
    const Dim& up = read[2 * n + i];
    const Dim& down = read[3 * n + i];
    b.require({Check::Relation::kAtMost, 1, up + down, "its step is 0"});
    x = slice(x, {resolve_axis(axes[i], x.rank()), read[i], read[n + i],
                  steps ? std::clamp((*steps)[i], -kEnd, kEnd) : up - down});
  }
  return x;
}

// The same slices, with a range for every axis.
Ranges along_every_axis(Builder& b, const Ranges& ranges, int rank) {
  const RunTimeAxes axes(ranges.axes, rank);
  return {axes.merge(ranges.starts, size_value(b, 0)), axes.merge(ranges.ends, size_value(b, kEnd)),
          sizes_value(b, to_shape(axes_from(0, rank))), axes.merge(ranges.steps, size_value(b, 1))};
}

Value slice_axes(Builder& b, const OnnxNode& node) {
  Value x = node.input(0);
  Ranges ranges = ranges_of(b, node);
  if (ranges.starts.dim(0) == 0) return x;
  const std::optional<Extents> named = constants_in(ranges.axes);
  if (!named) ranges = along_every_axis(b, ranges, x.rank());
  const Extents axes = named.value_or(axes_from(0, x.rank()));
  resolve_axes(axes, x.rank());
  const std::optional<std::vector<Dim>> starts = dims_in(ranges.starts);
  const std::optional<std::vector<Dim>> ends = dims_in(ranges.ends);
  const std::optional<Extents> steps = constants_in(ranges.steps);
  if (!starts || !ends || !steps) return slice_at_run_time(b, x, ranges, axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, resolve_axis(axes[i], x.rank()), (*starts)[i], (*ends)[i], (*steps)[i]);
  }
  return x;
}

Results split(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", 0), x.rank());
  const auto count = static_cast<int64_t>(node.output_count());
  Shape sizes =
      node.has_input(1) ? sizes_in(list_input(node, 1)) : to_shape(node.integers("split", {}));
  if (sizes.empty() && count > 0) {
    sizes.assign(count, floor_div(x.dim(axis) + count - 1, count));
    sizes.back() = x.dim(axis) - sizes[0] * (count - 1);
  }
  if (std::ssize(sizes) != count || node.integer("num_outputs", count) != count) {
    fail(ErrorCode::kInvalidModel, "its number of pieces is not that of its {} outputs", count);
  }
  const Value whole =
      with_size(x, axis, std::accumulate(sizes.begin(), sizes.end(), Dim(0)), "splitting");
  std::vector<Value> pieces;
  Dim start = 0;
  for (const Dim& size : sizes) {
    b.require({Check::Relation::kAtMost, 0, size,
               fmt::format("it cannot cut pieces of the sizes {}", to_string(sizes))});
    pieces.push_back(slice(whole, {axis, start, size}));
    start = start + size;
  }
  return pieces;
}

Value concatenate(Builder& /*b*/, const OnnxNode& node) {
  const int64_t axis = node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis");
  return concat(node.inputs(), resolve_axis(axis, node.input(0).rank()));
}

}  // namespace

std::vector<Operator> slicing_operators() {
  return {
      {"Concat", concatenate},
      {"Slice", slice_axes},
      {"Split", split},
  };
}

}  // namespace quench::onnx
