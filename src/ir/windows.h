// Sliding windows over channels-last tensors, written in primitives.
#pragma once

#include "ir/builder.h"

namespace quench {

// [N, C, spatial..] as [N, spatial.., C], and back.
Value channels_last(Value x);
Value channels_first(Value x);

// A kernel that moves one element at a time, without dilation or padding.
Sliding plain_sliding(Shape kernel);

// [N, spatial.., C] -> [N, positions.., taps, C], with `fill` as the padding.
Value windows_of(Value x, const Sliding& sliding, Value fill);

// Whether each output channel reads only the input channel of the same number.
bool is_depthwise(const Conv& op, const Shape& x, const Shape& weights);

}  // namespace quench
