#pragma once

#include "ir/graph.h"

namespace quench::cpu {

// Most kernels compute in f32. This casts the narrow floats that anchors read up to that, in the
// steps that produce them. A product's constant weights and attention's halves stay narrow: their
// kernels widen them piece by piece. So does all that a kPairs microkernel takes, if there is one.
Graph widen_operands(const Graph& graph, bool has_pairs);

}  // namespace quench::cpu
