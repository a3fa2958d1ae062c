#pragma once

#include "passes/fusion/fusion_groups.h"

namespace quench {

// Makes a Fused node of each of fusion_groups(), with the views that it reads through inside.
// Needs the result of place_pieces(). What remains outside are sources, nodes that stand alone, and
// Reshapes for those and for outputs.
Graph fuse(const Graph& graph, const FusionOptions& options = {}, RewriteLog* log = nullptr);

// With the bodies of Fused nodes in their places, also inside branches and loops.
Graph unfuse(const Graph& graph);

}  // namespace quench
