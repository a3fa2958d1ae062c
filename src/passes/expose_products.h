#pragma once

#include "ir/graph.h"

namespace quench {

// Rewrites every product with weights as activations times a constant matrix: convolutions whose
// windows do not overlap become products, and weights on the left move to the right. Composites
// that no kernel takes, such as those in f64, are decomposed.
Graph expose_products(const Graph& graph);

}  // namespace quench
