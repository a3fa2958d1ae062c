// 4-bit weights. In the graph they are bytes below 16, and only their layout pairs them.
#pragma once

#include "ir/builder.h"

namespace quench {

// Whether `value` is an f32 matrix, dequantized from such constants in groups of whole blocks down
// its columns.
bool is_nibble_weights(Value value);

// Panels of 16 columns, in which four bytes hold eight rows of one column.
Layout nibble_panels(const Extents& shape);
// The same panels for the scales and the zero points.
Layout group_panels(const Extents& shape);

}  // namespace quench
