// The error of each quantized layer's result, before any activation, in the float model's units.
#pragma once

#include "quant/errors/agreement.h"
#include "quant/errors/layer_pairs.h"

namespace quench {

struct LayerEnergies {
  // Given the float model's input to the layer. Empty if its rounding cannot be repeated on that.
  ErrorEnergy alone;
  // In the quantized model.
  ErrorEnergy accumulated;
};

// For each pair. Holds one batch's activations at a time.
std::vector<LayerEnergies> measure_layers(const Graph& quantized, const Graph& reference,
                                          std::span<const LayerPair> pairs, const Dataset& data,
                                          const Backend& backend, const WatchOptions& options);

}  // namespace quench
