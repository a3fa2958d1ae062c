// Which symbols a node uses and defines.
#pragma once

#include <set>

#include "ir/graph.h"

namespace quench {

using Symbols = std::set<std::string>;

// Empty unless `op` is a barrier.
std::span<const std::string> defined_symbols(const Op& op);

// The graphs inside an If or a Loop.
std::vector<const Graph*> bodies_of(const Op& op);

// Those in the op's attributes, and anywhere in a Fused body.
void collect_symbols(const Op& op, Symbols& symbols);
void collect_symbols(const Shape& shape, Symbols& symbols);
Symbols symbols_of(const Check& check);

// Gives `size` to each symbol that a barrier defines in `graph` or in its bodies, unless it has
// one.
void assume_run_time_sizes(const Graph& graph, int64_t size, Bindings& bindings);

// Sets each of `defined` that is a size of `declared` to the size in that place of `actual`.
void define_from_shape(std::span<const std::string> defined, const Shape& declared,
                       std::span<const int64_t> actual, Bindings& bindings);

// Sets the symbols of a ToDims. Fails on a negative size.
void define_from_elements(const ToDims& op, const int64_t* elements, Bindings& bindings);

// Fails unless one iteration's entry of a stacked result has the shape of the first's.
void check_stackable(const Extents& first, const Extents& entry);

}  // namespace quench
