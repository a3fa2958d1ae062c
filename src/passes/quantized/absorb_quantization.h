#pragma once

#include "ir/graph.h"

namespace quench {

// A depthwise convolution of bytes has at most this many taps, so its sums are exact in a float.
inline constexpr int64_t kMostDepthwiseTaps = 512;

// Turns products and convolutions of dequantized operands into ones of the stored values, whose
// scales follow them. Of the other Quantize and Dequantize nodes, only Quantize by rows remains;
// the rest become Casts and Maps.
Graph absorb_quantization(const Graph& graph);

}  // namespace quench
