#pragma once

#include <functional>

#include "ir/graph.h"

namespace quench {

// How a target stores a product's [K, N] weights.
using WeightLayout = std::function<Layout(DType dtype, const Extents& shape)>;

// Gives the constant weights of products and of all but depthwise convolutions, quantized or not,
// the target's layout, and every other constant none. Weights that already have it are not copied.
Graph pack_weights(Graph graph, const WeightLayout& layout_of);

}  // namespace quench
