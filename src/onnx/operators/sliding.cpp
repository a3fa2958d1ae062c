#include "onnx/operators/sliding.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"

namespace quench::onnx {

Shape spatial_sizes(Value x) {
  if (x.rank() < 3) {
    fail(ErrorCode::kInvalidModel, "it needs at least 3 axes, but has the shape {}",
         to_string(x.shape()));
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

Extents axis_list(const OnnxNode& node, std::string_view attribute, size_t count, int64_t least) {
  // Sums and products of a few such numbers still fit 64 bits.
  constexpr int64_t kLargest = INT32_MAX;
  Extents values = node.integers(attribute, {});
  if (values.empty()) values.assign(count, least);
  const auto is_valid = [&](int64_t value) { return value >= least && value <= kLargest; };
  if (values.size() != count || !std::ranges::all_of(values, is_valid)) {
    fail(ErrorCode::kInvalidModel, "its attribute {} is {}, but must be {} numbers from {} to {}",
         attribute, to_string(values), count, least, kLargest);
  }
  return values;
}

Shape kernel_of(const OnnxNode& node, size_t spatial) {
  if (node.integers("kernel_shape", {}).empty()) {
    fail(ErrorCode::kInvalidModel, "it needs the attribute kernel_shape");
  }
  return to_shape(axis_list(node, "kernel_shape", spatial, 1));
}

Dim reach_of(const Sliding& sliding, size_t axis) {
  return (sliding.kernel[axis] - 1) * sliding.dilations[axis] + 1;
}

AutoPad auto_pad_of(const OnnxNode& node) {
  const std::string_view mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return AutoPad::kNone;
  if (mode == "VALID") return AutoPad::kValid;
  if (mode == "SAME_UPPER") return AutoPad::kSameUpper;
  if (mode == "SAME_LOWER") return AutoPad::kSameLower;
  fail(ErrorCode::kInvalidModel, "there is no auto_pad {}", quote(mode));
}

void share_padding(Sliding& sliding, size_t axis, const Dim& total, AutoPad mode) {
  sliding.pads[axis] = floor_div(mode == AutoPad::kSameUpper ? total : total + 1, 2);
  sliding.pads[axis + sliding.kernel.size()] = total - sliding.pads[axis];
}

Sliding sliding_of(const OnnxNode& node, const Shape& sizes, Shape kernel) {
  const size_t spatial = sizes.size();
  Sliding sliding = {std::move(kernel), axis_list(node, "strides", spatial, 1),
                     axis_list(node, "dilations", spatial, 1), std::vector<Dim>(2 * spatial)};
  const AutoPad mode = auto_pad_of(node);
  if (mode == AutoPad::kNone) sliding.pads = to_shape(axis_list(node, "pads", 2 * spatial, 0));
  if (mode == AutoPad::kNone || mode == AutoPad::kValid) return sliding;
  // As many outputs as strides fit.
  for (size_t i = 0; i < spatial; ++i) {
    const Dim last_start = floor_div(sizes[i] - 1, sliding.strides[i]) * sliding.strides[i];
    share_padding(sliding, i, max(last_start + reach_of(sliding, i) - sizes[i], 0), mode);
  }
  return sliding;
}

void need_room(Value x, const Sliding& sliding) {
  const size_t spatial = sliding.kernel.size();
  for (size_t i = 0; i < spatial; ++i) {
    const Dim reach = reach_of(sliding, i);
    x.builder().require(
        {Check::Relation::kAtMost, reach,
         x.shape()[i + 2] + sliding.pads[i] + sliding.pads[i + spatial],
         fmt::format("along axis {}, the shape {} with its padding is smaller than a window of {}",
                     i + 2, to_string(x.shape()), to_string(reach))});
  }
}

Value with_padding_inside(Value x, Sliding& sliding, Value fill) {
  const int spatial = x.rank() - 2;
  for (int i = 0; i < spatial; ++i) {
    const auto margin = [&](Dim& pad) {
      Shape shape = x.shape();
      shape[i + 1] = std::exchange(pad, 0);
      return broadcast_to(fill, shape);
    };
    x = concat({{margin(sliding.pads[i]), x, margin(sliding.pads[i + spatial])}}, i + 1);
  }
  return x;
}

Value per_channel(Value values, const Dim& channels, int rank, std::string_view what) {
  need_rank(values, 1);
  Shape shape(rank - 1, 1);
  shape[0] = channels;
  return reshape(with_size(values, 0, channels, what), shape);
}

}  // namespace quench::onnx
