#pragma once

#include "ir/graph.h"

namespace quench {

// Turns a product of dequantized operands into an integer product whose scales follow it. Of the
// other Quantize and Dequantize nodes, only Quantize by rows remains; the rest become Maps.
Graph absorb_quantization(const Graph& graph);

}  // namespace quench
