#pragma once

#include "ir/graph.h"

namespace quench {

// Turns products and convolutions of dequantized operands into ones of the stored values, whose
// scales follow them. Of the other Quantize and Dequantize nodes, only Quantize by rows remains;
// the rest become Casts and Maps.
Graph absorb_quantization(const Graph& graph);

}  // namespace quench
