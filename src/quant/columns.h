// Symmetric 8-bit rounding of a matrix, with one scale for each column.
#pragma once

#include "quench/tensor.h"

namespace quench {

struct ColumnFormat {
  // For i8: the bounds of chain_bounds.h, along each column.
  bool norms = false;
  bool pairs = false;
  // i8 or e4m3
  DType dtype = DType::kI8;
  // Blocks and pairs start anew after this many rows; 0 means that they never do.
  int64_t run = 0;
  // For i8 beside static scales: blocks are to have small norms, which lengthens measured chains.
  bool small_norms = false;
  // Unless 0, all the above is moot: values have 4 bits, with a scale for this many rows.
  int64_t group = 0;
};

struct QuantizedColumns {
  // [K, N]
  Tensor values;
  // f32 [1, N], or with a row for each group.
  Tensor scales;
  // With groups, values are u8 around kNibbleZero.
  int64_t group = 0;
};

// Of the finite f32 `matrix` [K, N], with row k first multiplied by gains[k] if there are gains.
QuantizedColumns quantize_columns(const Tensor& matrix, const ColumnFormat& format,
                                  std::span<const float> gains = {});

// f32 [K, N]
Tensor dequantized(const QuantizedColumns& columns);

bool all_finite(std::span<const float> values);

}  // namespace quench
