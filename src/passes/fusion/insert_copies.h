#pragma once

#include "ir/graph.h"

namespace quench {

// Copies where a buffer is needed: ahead of a Reshape that strides cannot express, for the operands
// of barriers and Host nodes, and for outputs that no step would write. Afterwards every view has
// an Access, and those operands and outputs are no view but perhaps a Reshape.
Graph insert_copies(const Graph& graph);

}  // namespace quench
