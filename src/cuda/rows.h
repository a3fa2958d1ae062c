// The kernels that run a functor alone: on each row, or on each element.
#pragma once

#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

namespace quench::cuda {

struct Rows {
  int64_t rows = 0;
  int64_t columns = 0;
  Functor functor;
  // Otherwise the number is left out of the source, which then serves similar numbers too.
  bool has_fixed_columns = true;
  // Whether there is one row at any sizes.
  bool is_flat = false;
  // Whether an operand that the functor reads itself is dense down the columns.
  bool is_transposed = false;
};

// Calls must have the sizes that the candidate was made for.
using RowsCandidate = Candidate<RowsParameters>;

// At least one, the default first. All give the same result but for the order of float sums.
std::vector<RowsCandidate> rows_candidates(const Rows& rows, const Gpu& gpu);

// For an epilogue that does not use `sum`.
std::vector<RowsCandidate> elementwise_candidates(const Rows& rows, const Gpu& gpu);

}  // namespace quench::cuda
