// Symmetric 8-bit rounding of a matrix, with one scale for each column.
#pragma once

#include "quench/tensor.h"

namespace quench {

// The bounds of chain_bounds.h, along each column.
struct ColumnBounds {
  bool norms = false;
  bool pairs = false;
};

struct QuantizedColumns {
  // i8 [K, N]
  Tensor values;
  // f32 [1, N]
  Tensor scales;
};

// Of the finite f32 `matrix` [K, N], with row k first multiplied by gains[k] if there are gains.
QuantizedColumns quantize_columns(const Tensor& matrix, const ColumnBounds& bounds,
                                  std::span<const float> gains = {});

bool all_finite(std::span<const float> values);

}  // namespace quench
