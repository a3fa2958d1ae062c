// Embedding tables in 8 bits.
#pragma once

#include "quench/tensor.h"

namespace quench {

// table[i, j] = (values[i, j] - zero_points[i]) * scales[i] * factors[j]
struct RoundedTable {
  // i8 [rows, columns]
  Tensor values;
  // f32 [rows, 1]
  Tensor scales;
  // i8 [rows, 1]. Trained rows are seldom centred on zero.
  Tensor zero_points;
  // Empty unless a few columns are so large that they would coarsen all others.
  std::vector<float> factors;
};

RoundedTable round_table(const Tensor& table);

}  // namespace quench
