#pragma once

#include "ir/graph.h"

namespace quench {

// Computes in f32 what the graph computes in f16 or bf16. Inputs and outputs keep their types, and
// a Cast to a half type still rounds.
Graph widen_halves(const Graph& graph);

}  // namespace quench
