// The attributes that convolutions and pools share.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

// The spatial sizes of [N, C, spatial..]. Fails if there are none.
Shape spatial_sizes(Value x);

// A list with `count` entries that are at least `least`, which is also what they are by default.
Extents axis_list(const OnnxNode& node, std::string_view attribute, size_t count, int64_t least);

// The attribute kernel_shape.
Shape kernel_of(const OnnxNode& node, size_t spatial);

// How far the kernel reaches along a spatial axis.
Dim reach_of(const Sliding& sliding, size_t axis);

enum class AutoPad { kNone, kValid, kSameUpper, kSameLower };
AutoPad auto_pad_of(const OnnxNode& node);

// Shares `total` among the two ends of an axis. The odd one goes to the end only if kSameUpper.
void share_padding(Sliding& sliding, size_t axis, const Dim& total, AutoPad mode);

// From strides, dilations, pads and auto_pad, for an input with these spatial sizes.
Sliding sliding_of(const OnnxNode& node, const Shape& sizes, Shape kernel);

// Requires that a window fits x [N, C, spatial..], in words that give the shape as the model has
// it.
void need_room(Value x, const Sliding& sliding);

// Moves the padding from `sliding` into x [N, spatial.., C].
Value with_padding_inside(Value x, Sliding& sliding, Value fill);

// One value per channel, shaped to broadcast against [N, C, spatial..] of that rank.
Value per_channel(Value values, const Dim& channels, int rank, std::string_view what);

}  // namespace quench::onnx
