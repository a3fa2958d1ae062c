#pragma once

#include "ir/graph.h"

namespace quench {

// Convolutions and pools work on channels-last tensors, and the importer wraps each in transposes.
// This computes what lies between them in the order that its operands are stored in, which moves
// the transposes down the graph until they cancel. Reductions down columns become pools.
Graph keep_channels_last(const Graph& graph);

}  // namespace quench
