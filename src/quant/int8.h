// The int8 scheme: activations by rows at run time, weights by columns, tables by rows.
#pragma once

#include "quant/calibrate.h"
#include "quant/layers.h"

namespace quench {

// The activations of the products that are to be quantized: what calibration should watch.
std::vector<ValueId> quantized_activations(const Graph& graph, std::span<const Layer> layers);

// SmoothQuant's factors by Layer::result, for the products that gain by it.
using Smoothing = std::map<ValueId, std::vector<float>>;
Smoothing smooth_layers(const Graph& graph, std::span<const Layer> layers,
                        const Calibration& calibration, int threads);

// Inserts Quantize and Dequantize around each layer that has no reason to stay float.
Graph quantize_int8(const Graph& graph, std::span<const Layer> layers, const Smoothing& smoothing);

}  // namespace quench
