// 16-bit floats as storage. Inside a step, all arithmetic stays in f32.
#pragma once

#include "ir/graph.h"

namespace quench {

// The float type that most of an imported model's products work in; f32 unless that is a half.
DType own_precision(const Graph& graph);

// Which activations between layers are stored in bf16, besides the layers' operands. None are in
// f16, which could overflow.
enum class Narrowing { kAll, kAheadOfConvolutions };

// Gives `half` weights, tables and operands to products, convolutions and attention. Inputs,
// outputs, masks, scales and what softmax reads keep their types.
Graph lower_precision(Graph graph, DType half, Narrowing narrowing = Narrowing::kAll);

}  // namespace quench
