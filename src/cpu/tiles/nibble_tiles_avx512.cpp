#include "cpu/tiles/nibble_template.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define QUENCH_VNNI __attribute__((target("avx512f,avx512vnni")))

namespace quench::cpu {
namespace {

// The masked forms, as g++ 12 warns of what the plain ones leave undefined.
constexpr __mmask16 kAll = 0xffff;

[[gnu::always_inline]] QUENCH_VNNI inline __m512 scales_of(const Groups& groups) {
  if (!groups.has_half_scales) return _mm512_loadu_ps(groups.scales);
  return _mm512_maskz_cvtph_ps(kAll,
                               _mm256_loadu_si256(reinterpret_cast<const __m256i*>(groups.scales)));
}

[[gnu::always_inline]] QUENCH_VNNI inline __m512 as_floats(__m512i x) {
  return _mm512_maskz_cvtepi32_ps(kAll, x);
}

template <int kRows>
QUENCH_VNNI void rounded_tile(const NibbleTileArgs& given) {
  const NibbleTileArgs args = given;
  const __m512i mask = _mm512_set1_epi8(15);
  __m512 totals[kRows] = {};
  Groups groups(args);
  const std::byte* weights = args.weights;
  for (int64_t block = 0; block < args.blocks;
       ++block, weights += kBlockBytes, groups.next_block()) {
    __m512i sums[kRows] = {};
    QUENCH_UNROLL
    for (int step = 0; step < 2 * kLinesPerBlock; ++step) {
      const std::byte* line = weights + step / 2 * kLineBytes;
      if (step % 2 == 0) __builtin_prefetch(line + kPrefetchBytes);
      const __m512i both = _mm512_loadu_si512(line);
      const __m512i nibbles =
          (step % 2 == 0 ? both : _mm512_maskz_srli_epi32(kAll, both, 4)) & mask;
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const auto& four = *reinterpret_cast<const int8_t (*)[4]>(
            args.a.row<RoundedBlock>(i)[block].values + 4 * step);
        __m512i sum = sums[i];
        asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(nibbles), "m"(four));
        sums[i] = sum;
      }
    }
    const __m512 scales = scales_of(groups);
    const __m512 zero_points = as_floats(_mm512_maskz_cvtepu8_epi32(
        kAll, _mm_loadu_si128(reinterpret_cast<const __m128i*>(groups.zero_points))));
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const RoundedBlock& x = args.a.row<RoundedBlock>(i)[block];
      const __m512 centred =
          _mm512_fnmadd_ps(zero_points, _mm512_set1_ps(x.sum), as_floats(sums[i]));
      totals[i] = _mm512_fmadd_ps(centred, scales * x.scale, totals[i]);
    }
  }
  QUENCH_UNROLL
  for (int i = 0; i < kRows; ++i) _mm512_storeu_ps(args.c.row(i), totals[i]);
}

}  // namespace

void use_avx512_vnni(NibbleTiles& tiles) {
  tiles.name = "int4_avx512vnni_4x16";
  tiles.of_rounded = {rounded_tile<1>, rounded_tile<2>, rounded_tile<3>, rounded_tile<4>};
}

}  // namespace quench::cpu
#endif
