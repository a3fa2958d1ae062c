#include "cuda/products/product.h"

#include <algorithm>

#include "base/fail.h"
#include "cuda/products/product_kernels.h"

namespace quench::cuda {

bool has_tensor_cores_for(DType element, bool tf32) {
  return is_narrow_float(element) || element == DType::kI8 || element == DType::kU8 ||
         (element == DType::kF32 && tf32);
}

int64_t checked_row_bytes(const Product& product, const ProductCall& call) {
  checked_size(call.rows, "rows");
  check_aligned(call.activations, "the address of the activations");
  check_aligned(call.weights, "the address of the weights");
  check_arguments(product.epilogue, call.functor);
  if (call.row_stride == 0) return depth_bytes(product);
  if (call.row_stride < 0) {
    fail(ErrorCode::kInvalidArgument, "the stride of the activations is {}, but cannot be negative",
         call.row_stride);
  }
  const int64_t bytes = call.row_stride * bytes_of(product.element);
  check_aligned(bytes, "the stride of the activations");
  return bytes;
}

std::vector<ProductCandidate> product_candidates(const Product& product, const Gpu& gpu,
                                                 int64_t typical_rows) {
  check_epilogue(product.epilogue);
  checked_size(product.columns, "columns");
  checked_size(product.depth, "terms in a sum");
  checked_size(depth_bytes(product), "bytes in a row");
  const int64_t rows = std::max(1, checked_size(typical_rows, "rows"));

  if (!has_tensor_cores_for(product.element, product.tf32) || product.columns == 0 ||
      product.depth == 0 || depth_bytes(product) % 16 != 0) {
    return {};
  }
  std::vector<ProductCandidate> candidates;
  for (const auto family : {wgmma_products, mma_products}) {
    std::vector<RankedProduct> ranked = family(product, gpu, rows);
    std::ranges::stable_sort(ranked, {}, &RankedProduct::cycles);
    for (RankedProduct& one : ranked) candidates.push_back(std::move(one.candidate));
  }
  return candidates;
}

}  // namespace quench::cuda
