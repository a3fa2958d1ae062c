// Makes a model for padded batches compute only the tokens that its results depend on.
#pragma once

#include "ir/graph.h"

namespace quench {

struct RaggedGraph {
  Graph graph;
  // Of the products with weights.
  int packed_products = 0;
  int padded_products = 0;
  // Of the last padded one.
  std::vector<Source> last_padded = {};
};

// `mask` names an input [batch, tokens] that is zero at padded positions. The inputs and outputs
// keep their shapes. Outputs with a value for each position are zero at the padded ones, unless
// they had to be computed there too. Padded positions make the count up to a `multiple`.
RaggedGraph skip_padding(const Graph& graph, const std::string& mask, int64_t multiple = 1);

}  // namespace quench
