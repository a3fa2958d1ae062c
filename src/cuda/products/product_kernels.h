// The families of kernels that product_candidates() chooses from.
#pragma once

#include <algorithm>

#include "cuda/products/product.h"

namespace quench::cuda {

struct RankedProduct {
  ProductCandidate candidate;
  // Estimated. Only the order within a family means anything.
  double cycles;
};

// For products that suit tensor cores. Each is empty if the GPU cannot run it.
std::vector<RankedProduct> wgmma_products(const Product& product, const Gpu& gpu, int64_t rows);
std::vector<RankedProduct> mma_products(const Product& product, const Gpu& gpu, int64_t rows);

inline int64_t depth_bytes(const Product& product) {
  return product.depth * bytes_of(product.element);
}

inline bool promotes_sums(const Product& product) {
  return product.element == DType::kE4M3 && !product.fast_fp8_sums;
}

// Checks a call that has rows against the contract, and returns the bytes from one row to the next.
int64_t checked_row_bytes(const Product& product, const ProductCall& call);

}  // namespace quench::cuda
