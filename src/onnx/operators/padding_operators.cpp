// Operators that add or remove a border.
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

Shape resized(Shape shape, int64_t axis, const Dim& size) {
  shape[axis] = size;
  return shape;
}

// What is left after negative pads.
Value cropped(Value x, int64_t axis, const Dim& before, const Dim& after) {
  if (provably_at_most(0, before) && provably_at_most(0, after)) return x;
  return slice(x, {axis, max(-before, 0), max(x.dim(axis) + min(before, 0) + min(after, 0), 0)});
}

// The size after padding. As one term where it might be negative, which keeps products short.
Dim padded_size(Value x, int64_t axis, const Dim& before, const Dim& after) {
  Dim size = x.dim(axis) + before + after;
  if (provably_at_most(0, before) && provably_at_most(0, after)) return size;
  x.builder().require({Check::Relation::kAtMost, 0, size,
                       fmt::format("its pads remove more than axis {} has", axis)});
  return max(size, 0);
}

Value pad_with(Value x, int64_t axis, const Dim& before, const Dim& after, Value filler) {
  const Dim size = padded_size(x, axis, before, after);
  const Value kept = cropped(x, axis, before, after);
  // A pad on one side may reach into what the other side removes.
  const Dim leading = provably_at_most(0, after) ? max(before, 0) : min(max(before, 0), size);
  const auto border = [&](const Dim& n) {
    return broadcast_to(filler, resized(x.shape(), axis, n));
  };
  return concat({{border(leading), kept, border(size - leading - kept.dim(axis))}}, axis);
}

// The `count` elements next to one end of `x`, in its endless repetition.
Value repetition(Value x, int64_t axis, std::string_view mode, bool is_before, const Dim& count) {
  Builder& b = x.builder();
  const Dim& size = x.dim(axis);
  if (count == 0) return slice(x, {axis, 0, 0});
  b.require({Check::Relation::kAtMost, min(count, 1), size,
             fmt::format("axis {} has no elements to pad with", axis)});
  if (mode == "edge") {
    return broadcast_to(slice(x, {axis, is_before ? 0 : size - 1, min(count, 1)}),
                        resized(x.shape(), axis, count));
  }
  const bool wraps = mode == "wrap";
  if (provably_at_most(count, wraps ? size : size - 1)) {
    return wraps ? slice(x, {axis, is_before ? size - count : 0, count})
                 : slice(x, {axis, is_before ? count : size - 2, count, -1});
  }
  // Gather counts a negative remainder from the end, which is what wrapping needs.
  const Value places = b.add(Iota{count}) + size_value(b, is_before ? -count : size);
  if (wraps) return gather(x, map(kRemainder, places, size_value(b, size)), axis);
  const Value period = size_value(b, 2 * (size - 1));
  const Value phase = map(kRemainder, map(kAbs, places), period);
  return gather(x, map(kMin, phase, period - phase), axis);
}

Value pad_from_itself(Value x, int64_t axis, const Dim& before, const Dim& after,
                      std::string_view mode) {
  const Value kept = cropped(x, axis, before, after);
  const Value joined = concat({{repetition(kept, axis, mode, true, max(before, 0)), kept,
                                repetition(kept, axis, mode, false, max(after, 0))}},
                              axis);
  return with_size(joined, axis, padded_size(x, axis, before, after), "padding");
}

// For each axis the pad before it, then for each axis the pad after it.
std::vector<Dim> pads_of(Builder& b, const OnnxNode& node) {
  const int rank = node.input(0).rank();
  const Value pads =
      node.opset() >= 11
          ? list_input(node, 1)
          : sizes_value(b, to_shape(node.integers("pads", node.integers("paddings", {}))));
  const int64_t count = node.has_input(3) ? list_input(node, 3).dim(0).constant() : rank;
  if (pads.dim(0) != 2 * count) {
    fail(ErrorCode::kInvalidModel, "it has {} pads for {} axes", to_string(pads.dim(0)), count);
  }
  if (!is_constant(node, 3)) {
    const RunTimeAxes axes(list_input(node, 3), rank);
    return integers_in(concat({{axes.merge(slice(pads, {0, 0, count}), size_value(b, 0)),
                                axes.merge(slice(pads, {0, count, count}), size_value(b, 0))}},
                              0));
  }
  const Extents axes = node.has_input(3) ? node.integers(3) : axes_from(0, rank);
  resolve_axes(axes, rank);
  const std::vector<Dim> given = integers_in(pads);
  std::vector<Dim> all(2 * static_cast<size_t>(rank), 0);
  for (int64_t i = 0; i < count; ++i) {
    all[resolve_axis(axes[i], rank)] = given[i];
    all[resolve_axis(axes[i], rank) + rank] = given[i + count];
  }
  return all;
}

Value pad_axes(Builder& b, const OnnxNode& node) {
  Value x = node.input(0);
  const std::string_view mode =
      choice(node, "mode", "constant", {"constant", "edge", "reflect", "wrap"});
  const bool has_filler = node.has_input(2) && product(node.input(2).shape()) != 0;
  const Value filler =
      has_filler ? scalar_input(node, 2) : b.scalar(x.dtype(), node.real("value", 0));
  const std::vector<Dim> pads = pads_of(b, node);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Dim& before = pads[axis];
    const Dim& after = pads[axis + x.rank()];
    x = mode == "constant" ? pad_with(x, axis, before, after, filler)
                           : pad_from_itself(x, axis, before, after, mode);
  }
  return x;
}

// An odd element is added or removed at the end.
Value center_crop_pad(Builder& /*b*/, const OnnxNode& node) {
  Value x = node.input(0);
  const Extents axes = node.integers("axes", axes_from(0, x.rank()));
  resolve_axes(axes, x.rank());
  const Shape sizes = sizes_in(list_input(node, 1));
  if (sizes.size() != axes.size()) {
    fail(ErrorCode::kInvalidModel, "it has {} sizes for {} axes", sizes.size(), axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = resolve_axis(axes[i], x.rank());
    const Dim kept = min(x.dim(axis), sizes[i]);
    const Dim before = floor_div(sizes[i] - kept, 2);
    x = pad(slice(x, {axis, floor_div(x.dim(axis) - kept, 2), kept}), axis, before,
            sizes[i] - kept - before);
  }
  return x;
}

}  // namespace

std::vector<Operator> padding_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Pad", pad_axes},
  };
}

}  // namespace quench::onnx
