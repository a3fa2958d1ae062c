#pragma once

#include "ir/graph.h"

namespace quench {

// Copies where a buffer is needed: ahead of a Reshape that strides cannot express, and for outputs
// that no step would write. Afterwards every view has an Access, and every output is a computed
// value or a Reshape of one.
Graph insert_copies(const Graph& graph);

}  // namespace quench
