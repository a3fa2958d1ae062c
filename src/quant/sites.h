// The tensors that can be held in 8 bits at a static scale.
#pragma once

#include "quant/layers.h"

namespace quench {

struct Site {
  ValueId value = 0;
  // The layers that read it, by their index. There are none for a tensor that is 8-bit only to be
  // stored, such as the shortcut that waits for a residual sum.
  std::vector<size_t> layers;
  // For a site without layers: the layer that computes it.
  size_t source = 0;
  // Sums, pools and Concats that read the 8-bit form, so that no float one need be stored.
  std::set<ValueId> carriers;
  // It is a maximum, whose operand can be rounded in its place with the same result.
  bool is_rounded_before_pool = false;
  // It lies between convolutions.
  bool is_convolutional = false;
};

// Of all eligible layers, so that the same statistics serve every scheme.
std::vector<Site> find_sites(const Graph& graph, std::span<const Layer> layers);

// The layer whose result becomes `value` through elementwise ops on it and on constants alone.
const Layer* layer_behind(const Graph& graph, std::span<const Layer> layers, ValueId value);

}  // namespace quench
