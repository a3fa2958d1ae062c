#pragma once

#include "ir/graph.h"

namespace quench {

// Makes one product, with one bias, of those that share their activations, as attention's queries,
// keys and values do. Products with more in their epilogue than a bias are left apart.
Graph merge_products(Graph graph);

}  // namespace quench
