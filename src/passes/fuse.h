#pragma once

#include "ir/graph.h"

namespace quench {

// Makes a Fused node of each of fusion_groups(), with the views that it reads through inside.
// Needs the result of insert_copies(). What remains outside are sources, and Reshapes of outputs.
Graph fuse(const Graph& graph);

}  // namespace quench
