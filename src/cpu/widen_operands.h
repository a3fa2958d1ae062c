#pragma once

#include "ir/graph.h"

namespace quench::cpu {

// The kernels compute in f32. This casts the narrow floats that anchors read up to that, in the
// steps that produce them. A product's constant weights stay narrow: its kernel widens each panel.
Graph widen_operands(const Graph& graph);

}  // namespace quench::cpu
