// Rounding a matrix to 4 bits, with a scale for each group of rows in each column.
#pragma once

#include <algorithm>

#include "quant/columns.h"

namespace quench {

inline constexpr int kNibbleZero = 8;

// The nearest of -8 to 7. NaN becomes -8.
inline float nearest_nibble(float steps) {
  // Adding 1.5 x 2^23 rounds to the nearest integer.
  return std::min(7.0f, std::max(-8.0f, steps)) + 0x1.8p23f - 0x1.8p23f;
}

// As quantize_columns. Each scale is the best of several; it has either sign, so that the side with
// the larger weights gets the extra level. None is zero.
QuantizedColumns quantize_groups(const Tensor& matrix, int64_t group, std::span<const float> gains);

}  // namespace quench
