// Winograd's F(m x m, 3 x 3), for m = 2 and 4. A tile of (m + 2)^2 inputs and the 9 taps are each
// transformed to (m + 2)^2 points; their products, point by point, transform to m^2 outputs.
// Vectors run along the channels, whole ones are read and written, and strides are in floats.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace quench::cpu {

// Element (y, x) of a square, channel c, is at data[y * line_step + x * step + c].
template <class T>
struct Square {
  T* data = nullptr;
  int64_t line_step = 0;
  int64_t step = 0;
};

// Returns whether all that it wrote is finite; only the transform of outputs looks.
using Transform = bool (*)(Square<const float> from, Square<float> to, int64_t channels);

struct WinogradTransforms {
  Transform inputs;
  Transform weights;
  Transform outputs;
};

WinogradTransforms winograd_transforms(Isa isa, int64_t m);

}  // namespace quench::cpu
