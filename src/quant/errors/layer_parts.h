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

// [N], of the same.
std::vector<float> bias_of(const Graph& graph, const LayerParts& layer);

// x * gains + offsets along the last axis.
struct Affine {
  std::vector<float> gains;
  std::vector<float> offsets;
};

// What constants have done to the layer's input, ahead of any rounding, since the last other op:
// a norm's gain and bias, smoothing, shifts. An earlier layer's bias or batch norm is not among
// them.
Affine input_affine(const Graph& graph, const LayerParts& layer);

// Calls visit(index, input channel, column) for each of the weights [K, N] of a MatMul or Conv.
template <class Visit>
void for_each_weight(const Graph& graph, const Node& layer, const Visit& visit) {
  const Shape& shape = graph.type(layer.inputs[1]).shape;
  const int64_t depth = shape[0].constant();
  const int64_t groups = layer.as<Conv>() != nullptr ? layer.as<Conv>()->groups : 1;
  const int64_t width = shape[1].constant() / groups;
  const int64_t taps =
      layer.as<Conv>() != nullptr ? product(layer.as<Conv>()->sliding.kernel).constant() : 1;
  const int64_t channels = depth / taps;
  int64_t index = 0;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t channel = group * channels + k % channels;
      for (int64_t j = group * width; j < (group + 1) * width; ++j) visit(index++, channel, j);
    }
  }
}

}  // namespace quench
