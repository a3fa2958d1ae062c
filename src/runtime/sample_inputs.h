// Inputs for when the user gives none.
#pragma once

#include "ir/graph.h"

namespace quench {

// A size for each symbol that `given` leaves open: 1 along the first axis and 64 along the others,
// or else the nearest that the graph accepts.
Bindings sample_sizes(const Graph& graph, const Bindings& given = {});

// As that, even if the model refuses them, and with 64 for each size that depends on the data.
Bindings typical_sizes(const Graph& graph, const Bindings& example);

// The symbols' sizes in these shapes of inputs, by name, brought within the graph's ranges.
Bindings open_sizes_in(const Graph& graph, const std::map<std::string, Extents>& shapes);

// Seeded. Floats are normal, indices cover their table, and other integers and booleans are 1, as
// in a mask that hides nothing.
std::vector<Tensor> sample_inputs(const Graph& graph, const Bindings& sizes);

}  // namespace quench
