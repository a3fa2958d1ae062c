// Rewrites for products with 4-bit weights.
#pragma once

#include "passes/rules.h"

namespace quench {

// Weights that came in groups, signed or transposed, in the form of is_nibble_weights().
Rewrite normalize_groups(const Match& m);

// matmul(x, dequantize(nibbles))  ->  grouped_matmul(x, nibbles), with any rounding of x by blocks.
Rewrite multiply_nibbles(const Match& m);

}  // namespace quench
