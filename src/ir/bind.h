#pragma once

#include "ir/graph.h"

namespace quench {

// The symbols' values for these inputs, given in the order of graph.inputs(). Fails, naming the
// input or the node, unless types, shapes, ranges and all of the graph's checks hold.
Bindings bind_symbols(const Graph& graph, std::span<const Tensor> inputs);

// Only the last two of those tests.
void check_bindings(const Graph& graph, const Bindings& bindings);

}  // namespace quench
