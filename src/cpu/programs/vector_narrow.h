// Conversions between f32 and the narrow types that it is stored in.
#pragma once

#include "cpu/programs/vector_ops.h"

namespace quench::cpu {

// Null unless one type is f32 and the other a narrow float. Rows may be narrowed in place.
VectorFunction narrow_float_cast(DType from, DType to, Isa isa);
// From f32, or null if `isa` has no instruction for it.
VectorFunction native_bf16_cast(Isa isa);

// Quantize by rows, to e4m3: (x, scale per row).
VectorFunction quantize_to_e4m3(Isa isa);

// Turns `depth` steps of one panel of weights in panel_layout() into a panel of floats. For i8 it
// writes whole groups of four steps.
using WidenPanel = void (*)(const std::byte* panel, int64_t depth, float* out);
// Null unless `weights` is i8 or a narrow float.
WidenPanel panel_widener(DType weights, Isa isa);

}  // namespace quench::cpu
