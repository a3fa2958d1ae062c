// Brings models that others quantized to the form that quench's own quantizer writes.
//
// Between these two passes, activations with constant scales are rounded by Casts and Maps, which
// all other passes know how to move.
#pragma once

#include "ir/graph.h"

namespace quench {

// Turns i8 activations into u8, drops roundings that change nothing, finds RowScale, and spells out
// Quantize and Dequantize unless they are of weights or have scales from the run.
Graph open_quantization(const Graph& graph);

// Finds Quantize and Dequantize again. Pools, lookups and joins then work on bytes, and each
// operand of a product with quantized weights is a Dequantize itself, not a view of one.
Graph close_quantization(const Graph& graph);

}  // namespace quench
