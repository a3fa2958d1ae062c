// The kernel that runs a functor on each row: norms, softmax, quantizing and elementwise work.
#pragma once

#include <optional>
#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

namespace quench::cuda {

struct Rows {
  // If known, calls must have this many. Rows can then be read once, and in wide accesses.
  std::optional<int64_t> columns;
  Functor functor;
};

using RowsCandidate = Candidate<RowsParameters>;

// At least one, the default for `typical_rows` first; each takes any number of rows. All give the
// same result but for the order of float sums.
std::vector<RowsCandidate> rows_candidates(const Rows& rows, const Gpu& gpu, int64_t typical_rows);

}  // namespace quench::cuda
