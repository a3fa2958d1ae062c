// Which f32 values pass from one layer to another. Those bear rounding; positions, angles, boxes
// and whatever follows the last layer may not.
#pragma once

#include "ir/graph.h"

namespace quench {

// A product, convolution or attention in f32, or a lookup in an embedding table. An outer product
// is none: rotary embeddings compute their angles with one.
bool is_layer(const Graph& graph, const Node& node);

class Activations {
 public:
  explicit Activations(const Graph& graph);

  // Whether a layer multiplies by it, or by a view of the same elements.
  bool is_operand(ValueId value) const { return is_operand_[graph_.beneath_views(value)]; }
  bool precedes_convolution(ValueId value) const { return precedes_convolution_[value]; }
  // Whether that operand is an activation that an earlier step stores, and that the node can read
  // in 16 bits at no cost.
  bool is_loaded(const Node& reader, size_t operand) const;

 private:
  void trace_from_layers();
  void trace_to_layers();

  const Graph& graph_;
  std::vector<bool> follows_layer_;
  std::vector<bool> precedes_layer_;
  std::vector<bool> precedes_convolution_;
  std::vector<bool> is_operand_;
  std::vector<int> step_of_;
  std::vector<bool> step_has_softmax_;
};

}  // namespace quench
