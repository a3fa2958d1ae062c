#include "cuda/product.h"

#include <algorithm>

#include "base/fail.h"
#include "cuda/plain_product.h"
#include "cuda/product_kernels.h"

namespace quench::cuda {
namespace {

bool suits_tensor_cores(const Product& product) {
  const DType element = product.element;
  const bool has_instruction = bytes_of(element) == 2 || element == DType::kE4M3 ||
                               element == DType::kI8 || (element == DType::kF32 && product.tf32);
  // They are fed 16 bytes at a time.
  return has_instruction && product.columns > 0 && product.depth > 0 &&
         depth_bytes(product) % 16 == 0;
}

ProductCandidate with_weights(const Product& product, Candidate<PlainProductParameters> plain) {
  const auto prepare = [product, prepare_plain = plain.prepare](const ProductCall& call) {
    if (call.rows == 0) return Launch();
    const int64_t stride = checked_row_bytes(product, call) / bytes_of(product.element);
    return prepare_plain({.a = {.address = call.activations, .line = stride, .depth = 1},
                          .b = {.address = call.weights, .line = product.depth, .depth = 1},
                          .batches = 1,
                          .rows = static_cast<int>(call.rows),
                          .columns = static_cast<int>(product.columns),
                          .depth = static_cast<int>(product.depth),
                          .functor = call.functor});
  };
  return {std::move(plain.name), std::move(plain.source), prepare};
}

}  // namespace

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
  if (depth_bytes(product) % 16 == 0) check_aligned(bytes, "the stride of the activations");
  return bytes;
}

std::vector<ProductCandidate> product_candidates(const Product& product, const Gpu& gpu,
                                                 int64_t typical_rows) {
  check_epilogue(product.epilogue);
  checked_size(product.columns, "columns");
  checked_size(product.depth, "terms in a sum");
  checked_size(depth_bytes(product), "bytes in a row");
  const int64_t rows = std::max(1, checked_size(typical_rows, "rows"));

  std::vector<ProductCandidate> candidates;
  if (suits_tensor_cores(product)) {
    for (const auto family : {wgmma_products, mma_products}) {
      std::vector<RankedProduct> ranked = family(product, gpu, rows);
      std::ranges::stable_sort(ranked, {}, &RankedProduct::cycles);
      for (RankedProduct& one : ranked) candidates.push_back(std::move(one.candidate));
    }
  }
  if (!candidates.empty()) return candidates;
  for (auto& plain :
       plain_product_candidates(product.element, product.epilogue, gpu, rows * product.columns)) {
    candidates.push_back(with_weights(product, std::move(plain)));
  }
  return candidates;
}

}  // namespace quench::cuda
