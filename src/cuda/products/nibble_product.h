// The kernels that read 4-bit weights.
#pragma once

#include <optional>

#include "cuda/products/plain_product.h"

namespace quench::cuda {

struct NibbleProduct {
  // f32 or a 16-bit float.
  DType left = DType::kBF16;
  DType scale = DType::kF16;
  int64_t depth = 0;
  int64_t group = 0;
  // If all groups have the same.
  std::optional<int> zero_point;
  Functor epilogue;
};

using NibbleCandidate = Candidate<NibbleProductParameters>;

// For few rows that lie evenly, in whole runs of 16 bytes; otherwise none.
std::vector<NibbleCandidate> nibble_product_candidates(const NibbleProduct& product, const Gpu& gpu,
                                                       const PlainProductParameters& like);

// Writes the weights as `left` [columns, depth] to the functor's first output.
NibbleCandidate nibble_unpacker(const NibbleProduct& product, const Gpu& gpu);

}  // namespace quench::cuda
