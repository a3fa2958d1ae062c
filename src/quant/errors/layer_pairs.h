// Which of the float model's layers each quantized layer stands for.
#pragma once

#include "quant/calibration/watch.h"
#include "quant/errors/layer_parts.h"
#include "quant/errors/rescaling.h"

namespace quench {

struct LayerPair {
  LayerParts quantized;
  LayerParts reference;
  // Those of the reference that the quantized layer is named after.
  std::vector<Source> sources;
  // Where the quantized layer's columns start among the reference's, which may be merged products.
  int64_t first_column = 0;
  // The rest is empty for a table. The layer's input is the reference's times rescaling.inputs,
  // plus the offsets; and its result likewise.
  Rescaling rescaling = {};
  std::vector<float> offsets = {};
  std::vector<float> result_offsets = {};
};

struct LayerPairs {
  std::vector<LayerPair> pairs;
  // Quantized layers that give integers, or have no counterpart of the same weights and sizes.
  std::vector<const Node*> unpaired;
};

// For the layers whose weights are narrower than f32. Those of the same name are tried first, then
// those whose name ONNX Runtime's quantizer has added to, then any. May run both graphs on the
// first few samples.
LayerPairs pair_layers(const Graph& quantized, const Graph& reference, const Dataset& data,
                       const Backend& backend, const WatchOptions& options);

// A batch's inputs for `graph`, in the order and types of those of `reference`.
std::vector<Tensor> inputs_for_reference(const data::Batch& batch, const Graph& graph,
                                         const Graph& reference);

}  // namespace quench
