#pragma once

#include "ir/graph.h"

namespace quench {

// Rewrites every product with weights as activations times a constant matrix: convolutions become
// products over their windows, and weights on the left move to the right.
Graph expose_products(const Graph& graph);

}  // namespace quench
