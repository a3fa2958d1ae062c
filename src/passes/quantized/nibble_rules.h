// Rewrites for products with 4-bit weights.
#pragma once

#include "passes/rules.h"

namespace quench {

// Weights that came in groups, signed or transposed, in the form of is_nibble_weights().
Rewrite normalize_groups(const Match& m);

// matmul(x, dequantize(nibbles))  ->  grouped_matmul(x, nibbles).
Rewrite multiply_nibbles(const Match& m);
// The same with an f32 x, and with any rounding of it by blocks.
Rewrite multiply_nibbles_in_bytes(const Match& m);

}  // namespace quench
