// A language model with a cache can be given its tokens alone.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "quench/data.h"

namespace quench::data {

// Gives the shape of the data's array of that name, or null.
using FindShape = std::function<const Extents*(const std::string& name)>;

// What the data lacks for a first call: a mask of ones, positions from 0, and empty pasts. Nothing
// for other models, or if it has a past.
Record missing_decoder_inputs(const Graph& graph, const FindShape& find);

// The input that an array without a name is for, if any.
const Input* input_without_name(const Graph& graph);

}  // namespace quench::data
