#pragma once

#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

namespace quench::cuda {

// Batches of products of any element type, with sizes and strides given at the call, and no tensor
// cores. Neither operand need be constant, or aligned beyond its elements. The default for about
// `typical_results` comes first; all give the same bits.
std::vector<Candidate<PlainProductParameters>> plain_product_candidates(DType element,
                                                                        const Functor& epilogue,
                                                                        const Gpu& gpu,
                                                                        int64_t typical_results);

}  // namespace quench::cuda
