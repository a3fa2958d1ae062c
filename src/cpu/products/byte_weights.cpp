#include "cpu/products/byte_weights.h"

#include "cpu/products/panels.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace quench::cpu {

#if defined(__x86_64__)
namespace {

__attribute__((target("avx2"))) bool sum_spans(const std::byte* weights, int64_t spans,
                                               int16_t* starts) {
  __m256i largest_pair = _mm256_setzero_si256();
  __m256i largest_squares = _mm256_setzero_si256();
  // A weight of -128 has no size as a signed byte; it shows as a top bit here.
  __m256i all_sizes = _mm256_setzero_si256();
  for (int64_t half = 0; half < 2 * spans; ++half) {
    const auto* span =
        reinterpret_cast<const __m256i*>(weights + half / 2 * kChainSpan * kPanelColumns) +
        half % 2;
    __m256i sums = _mm256_setzero_si256();
    __m256i squares = _mm256_setzero_si256();
    for (int step = 0; step < kChainSpan / 4; ++step) {
      const __m256i values = _mm256_loadu_si256(span + 2 * step);
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), values);
      const __m256i sizes = _mm256_abs_epi8(values);
      sums = _mm256_add_epi16(sums, pairs);
      largest_pair = _mm256_max_epi16(largest_pair, _mm256_abs_epi16(pairs));
      squares = _mm256_adds_epu16(squares, _mm256_maddubs_epi16(sizes, sizes));
      all_sizes = _mm256_or_si256(all_sizes, sizes);
    }
    largest_squares = _mm256_max_epu16(largest_squares, squares);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(starts) + half,
                        _mm256_mullo_epi16(sums, _mm256_set1_epi16(-128)));
  }
  const __m256i excess = _mm256_or_si256(
      _mm256_subs_epu16(largest_pair, _mm256_set1_epi16(kChainPairLimit)),
      _mm256_subs_epu16(largest_squares, _mm256_set1_epi16(kChainNormLimit * kChainNormLimit)));
  return _mm256_testz_si256(excess, excess) != 0 && _mm256_movemask_epi8(all_sizes) == 0;
}

}  // namespace

std::optional<Tensor> chain_starts(const Tensor& panels) {
  const int64_t spans = panels.shape()[1] * 4 / kChainSpan;
  Tensor starts(DType::kI16, {panels.shape()[0], spans, 2 * kPanelColumns});
  if (!sum_spans(panels.data(), panels.shape()[0] * spans,
                 starts.mutable_elements<int16_t>().data()))
    return std::nullopt;
  return starts;
}
#else
std::optional<Tensor> chain_starts(const Tensor& /*panels*/) { return std::nullopt; }
#endif

Tensor column_starts(const Tensor& panels, const Microkernel& kernel, int64_t zero_point) {
  const int64_t depth = panels.shape()[1] * 4;
  const std::vector<std::byte> offsets(depth, static_cast<std::byte>(zero_point));
  Tensor starts(DType::kI32, {panels.shape()[0], kPanelColumns});
  for (int64_t panel = 0; panel < panels.shape()[0]; ++panel) {
    kernel.tile(1, 1)({.a = offsets.data(),
                       .b = panels.data() + panel * depth * kPanelColumns,
                       .depth = depth,
                       .c = starts.mutable_data() + panel * kLineBytes,
                       .accumulate = true});
  }
  release_tiles(kernel);
  for (uint32_t& start : starts.mutable_elements<uint32_t>()) start = 0 - start;
  return starts;
}

}  // namespace quench::cpu
