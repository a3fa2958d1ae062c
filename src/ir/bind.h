#pragma once

#include "ir/graph.h"

namespace quench {

// The symbols' values for these inputs, given in the order of graph.inputs(). Fails, naming the
// input or the node, unless types, shapes, ranges and the checks on those symbols hold.
Bindings bind_symbols(const Graph& graph, std::span<const Tensor> inputs);

// Only the last two of those tests.
void check_bindings(const Graph& graph, const Bindings& bindings);

// Only the checks, and of those the ones whose symbols all have a value.
void check_known(std::span<const Check> checks, const Bindings& bindings);

}  // namespace quench
