// Reading a layer out of a finished graph, float or quantized.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace quench {

struct LayerParts {
  // A MatMul or a Conv with constant weights, or a Gather from a constant table.
  const Node* anchor = nullptr;
  // With its biases added; for a table, dequantized.
  ValueId result = 0;
  // As they are stored.
  DType weight_type = DType::kF32;

  bool is_table() const { return anchor->as<Gather>() != nullptr; }
  int64_t groups() const { return anchor->as<Conv>() != nullptr ? anchor->as<Conv>()->groups : 1; }
};

// In the graph's order. Those inside branches and loops are left out.
std::vector<LayerParts> layers_in(const Graph& graph);

// f32 [K, N], of a layer that is no table.
Tensor weights_of(const Graph& graph, const LayerParts& layer);

// x * gains + offsets along the last axis.
struct Affine {
  std::vector<float> gains;
  std::vector<float> offsets;
};

// What constants have done to the layer's input, ahead of any rounding, since the last other op:
// a norm's gain and bias, smoothing, shifts. The bias of an earlier layer is not among them.
Affine input_affine(const Graph& graph, const LayerParts& layer);

}  // namespace quench
