// The products that product.h does not take: of any element types and strides, and in batches.
#pragma once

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

// Those for few rows of 16-bit floats, if the right operand is a constant of i8, or with f16 of
// e4m3.
std::vector<PlainCandidate> byte_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                    const PlainProductParameters& like);

}  // namespace quench::cuda
