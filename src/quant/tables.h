// Embedding tables in 8 bits.
#pragma once

#include "quench/tensor.h"

namespace quench {

// table[i, j] = values[i, j] * scales[i] * factors[j]
struct RoundedTable {
  // i8 [rows, columns]
  Tensor values;
  // f32 [rows, 1]
  Tensor scales;
  // Empty unless a few columns are so large that they would coarsen all others.
  std::vector<float> factors;
};

RoundedTable round_table(const Tensor& table);

}  // namespace quench
