// The innermost loops of convolutions: a product whose left matrix is never gathered. A window's
// start and a tap's distance from it are each looked up, which is one more load for a whole tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"
#include "cpu/windows/finish.h"

namespace quench::cpu {

// sums[i][j] = start[i][j] + sum over k of a[row_offsets[i] + depth_offsets[k]] * b[k][j], in order
// of k.
struct IndexedProduct {
  const float* a = nullptr;
  const int64_t* row_offsets = nullptr;
  int64_t rows = 0;
  const int64_t* depth_offsets = nullptr;
  int64_t depth = 0;
  // Float panels as in microkernel.h, from the same k on. Strides are in floats.
  const float* b = nullptr;
  int64_t panel_stride = 0;
  // The columns of b to take: `first_column` is a multiple of the lanes, and gives column 0.
  int64_t first_column = 0;
  int64_t columns = 0;
  // May be null, for zeros. Whole vectors are read.
  Finish::Matrix<const float> start = {};
  Finish finish = {};
  // Whether the weights come from memory. Then each panel is prefetched while the one before it is
  // in use, and `upcoming` during the last.
  bool prefetches = false;
  const float* upcoming = nullptr;
};

struct IndexedKernel {
  void (*multiply)(const IndexedProduct& product);
  // Of a vector, and of the widest tile.
  int64_t lanes;
  int64_t columns;
};

IndexedKernel indexed_kernel(Isa isa);

}  // namespace quench::cpu
