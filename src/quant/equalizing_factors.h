// The factors of cross-layer equalization, from the weights alone.
#pragma once

#include "quant/channel_classes.h"

namespace quench {

// What to divide each class by, so that the weights that make it are as large, among their
// neighbours, as those that read it. It is 1 where that promises no smaller error.
std::vector<double> equalizing_factors(const Graph& graph, const ChannelClasses& classes);

// Calls visit(index, input channel, column) for each of a layer's rescalable weights.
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
