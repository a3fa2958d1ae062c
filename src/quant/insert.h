// Writes a Quantization into the graph.
#pragma once

#include "quant/quantization.h"

namespace quench {

// Inserts Quantize and Dequantize around each layer that is to be quantized.
Graph insert_quantization(const Graph& graph, const Quantization& quantization);

// Around only these of them, to see what they do to the outputs.
Graph insert_quantization(const Graph& graph, const Quantization& quantization,
                          std::span<const size_t> layers);

}  // namespace quench
