#pragma once

#include "ir/graph.h"

namespace quench {

// Rewrites every product with weights as activations times a constant matrix: convolutions whose
// windows do not overlap become products, and weights on the left move to the right. Convolutions
// and pools that no kernel takes are decomposed.
Graph expose_products(const Graph& graph);

}  // namespace quench
