// 16-bit floats as storage. Inside a step, all arithmetic stays in f32.
#pragma once

#include "ir/graph.h"

namespace quench {

// The float type that most of an imported model's products work in; f32 unless that is a half.
DType own_precision(const Graph& graph);

// Gives `half` weights, tables and operands to products, convolutions and attention. With bf16,
// which cannot overflow where f32 does not, other activations between layers are stored in it too.
// Inputs, outputs, masks, scales and what softmax reads keep their types.
Graph lower_precision(const Graph& graph, DType half);

}  // namespace quench
