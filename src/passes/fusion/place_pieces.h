// A Concat is no step: the steps that compute its pieces store them in their places.
#pragma once

#include "passes/rules.h"

namespace quench {

// f(concat(a, b), constants)  ->  concat(f(a, ..), f(b, ..)), so that nothing is stored ahead of f.
Rewrite compute_before_concat(const Match& m);

// Copies each piece that cannot be stored in its place alone. Afterwards a piece is a value, or a
// Reshape of one, that has no other reader and is computed after the last barrier ahead of the
// Concat. Must come just ahead of fuse(), as rebuilding would merge the copies.
Graph place_pieces(const Graph& graph);

}  // namespace quench
