// Embedding tables that are also a product's weights, and are stored once.
#pragma once

#include "passes/rules.h"

namespace quench {

// A lookup of rows in a table whose transpose some product has as weights becomes one of columns
// in those weights.
Graph tie_tables(const Graph& graph);

// A lookup of columns in packed weights reads the stored array.
Rewrite look_up_in_layout(const Match& m);

}  // namespace quench
