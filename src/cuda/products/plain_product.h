// The products that product.h does not take: of any element types and strides, and in batches.
#pragma once

#include <array>
#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

namespace quench::cuda {

// Floats narrower than f64 are summed in f32, and integers narrower than i32 in that.
struct PlainProduct {
  DType left = DType::kF32;
  DType right = DType::kF32;
  // Subtracted from the left operand.
  int64_t zero_point = 0;
  Functor epilogue;
};

using PlainCandidate = Candidate<PlainProductParameters>;

// At least one, the default first. They take calls with the sizes and strides of `like`, whose
// addresses lie as far past a multiple of 16 as those of `like` do.
std::vector<PlainCandidate> plain_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                     const PlainProductParameters& like);

// Those for few rows, if the operands are dense along the depth.
std::vector<PlainCandidate> skinny_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                      const PlainProductParameters& like);

// Those for few rows on tensor cores. The right operand must be a constant: of the left's type if
// that has 8 or 16 bits, of i8 beside u8 or 16-bit floats, or of e4m3 beside f16.
std::vector<PlainCandidate> stream_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                      const PlainProductParameters& like);

// Whether the kernels of kernels/few_rows.cuh can read the left operand in runs of that length.
bool has_few_even_rows(const PlainProductParameters& like, DType left, int run);
// The warps to try in their blocks, the default first. That is `if_wide` where there are several
// blocks for each multiprocessor.
std::array<int, 2> warps_for_few_rows(const PlainProductParameters& like, const Gpu& gpu,
                                      int if_wide = 8);

}  // namespace quench::cuda
