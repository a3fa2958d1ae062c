#pragma once

#include "ir/graph.h"

namespace quench {

// Where only a slice of a value's rows is ever read, computes just those, as far back as rows are
// independent. A classifier that reads the first token needs one row of most of its last block.
Graph narrow_rows(const Graph& graph);

}  // namespace quench
