// Which of a frozen graph's products and tables can be quantized.
#pragma once

#include "ir/graph.h"

namespace quench {

struct Layer {
  enum class Kind {
    kProduct,
    // A product of two activations, attention among them.
    kWeightless,
    kTable,
  };

  Kind kind = Kind::kProduct;
  // Of the MatMul, Conv, Attention or Gather.
  ValueId result = 0;
  std::vector<Source> sources;
  Dim macs = 0;
  // Empty for one that is to be quantized.
  std::string float_reason;
  // Whether both operands keep the bounds of chain_bounds.h.
  bool chain_bounded = false;
};

// `keep_float` has shell patterns for names of nodes and modules. Each must match a layer.
std::vector<Layer> find_layers(const Graph& graph, std::span<const std::string> keep_float);

// Bounds every product but small ones that read the model's input. Pixels and other raw signals are
// smooth, so the norm bound would leave them six bits: that alone costs ViT 6 dB.
void bound_for_chains(const Graph& graph, const Bindings& sizes, std::span<Layer> layers);

}  // namespace quench
