#include "cpu/tiles/nibble_template.h"

#if defined(__x86_64__)
#include "cpu/tiles/avx2.h"

namespace quench::cpu {
namespace {

#define QUENCH_F16C __attribute__((target("avx2,fma,f16c")))

[[gnu::always_inline]] QUENCH_F16C inline __m256 fold_lanes(__m256 x, bool adds) {
  __m256 other = _mm256_permute2f128_ps(x, x, 1);
  x = adds ? x + other : _mm256_max_ps(x, other);
  other = _mm256_permute_ps(x, 0x4e);
  x = adds ? x + other : _mm256_max_ps(x, other);
  other = _mm256_permute_ps(x, 0xb1);
  return adds ? x + other : _mm256_max_ps(x, other);
}

QUENCH_F16C void round_blocks_avx2(const float* x, int64_t blocks, RoundedBlock* rounded) {
  const __m256i evens_first = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
  for (; blocks > 0; --blocks, x += kBlock, ++rounded) {
    __m256 parts[4];
    __m256 largest = _mm256_setzero_ps();
    QUENCH_UNROLL
    for (int i = 0; i < 4; ++i) {
      parts[i] = _mm256_loadu_ps(x + 8 * i);
      largest = _mm256_max_ps(largest, _mm256_andnot_ps(_mm256_set1_ps(-0.0f), parts[i]));
    }
    const __m256 scale =
        _mm256_max_ps(fold_lanes(largest, false) / 127.0f, _mm256_set1_ps(RowScale::kSmallest));
    __m256i steps[4];
    // NaN if any value is not finite, and then so is each result.
    __m256 sum = _mm256_setzero_ps();
    QUENCH_UNROLL
    for (int i = 0; i < 4; ++i) {
      const __m256 whole =
          _mm256_round_ps(parts[i] / scale, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
      sum += whole;
      steps[i] = _mm256_cvtps_epi32(whole);
    }
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(steps[0], steps[1]),
                                             _mm256_packs_epi32(steps[2], steps[3]));
    const __m256i in_order =
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store(rounded->values, _mm256_shuffle_epi8(in_order, evens_first));
    rounded->scale = scale[0];
    rounded->sum = fold_lanes(sum, true)[0];
  }
}

[[gnu::always_inline]] QUENCH_F16C inline __m256 scales_of(const Groups& groups, int half) {
  if (!groups.has_half_scales) return _mm256_castsi256_ps(load(groups.scales + half * kHalfLine));
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(groups.scales) + half));
}

[[gnu::always_inline]] QUENCH_F16C inline __m256i zero_points_of(const Groups& groups, int half) {
  return _mm256_cvtepu8_epi32(
      _mm_loadl_epi64(reinterpret_cast<const __m128i*>(groups.zero_points + 8 * half)));
}

// Sixteen products of a nibble and a byte fit 16 bits. Four rows have eight sums; the weights, the
// mask, a broadcast and a product take five more registers. In assembly, or g++ spills the sums.
template <int kRows>
QUENCH_F16C void rounded_tile(const NibbleTileArgs& given) {
  const NibbleTileArgs args = given;
  const __m256i mask = _mm256_set1_epi8(15);
  __m256 totals[kRows][2] = {};
  Groups groups(args);
  const std::byte* weights = args.weights;
  for (int64_t block = 0; block < args.blocks;
       ++block, weights += kBlockBytes, groups.next_block()) {
    __m256i sums[kRows][2];
    QUENCH_UNROLL
    for (int step = 0; step < 2 * kLinesPerBlock; ++step) {
      const std::byte* line = weights + step / 2 * kLineBytes;
      if (step % 2 == 0) __builtin_prefetch(line + kPrefetchBytes);
      const __m256i low = _mm256_srli_epi16(load(line), step % 2 * 4) & mask;
      const __m256i high = _mm256_srli_epi16(load(line + kHalfLine), step % 2 * 4) & mask;
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const auto& four = *reinterpret_cast<const int8_t (*)[4]>(
            args.a.row<RoundedBlock>(i)[block].values + 4 * step);
        __m256i first;
        __m256i second;
        asm volatile(
            "vpbroadcastd %[a], %[second]\n"
            "vpmaddubsw %[second], %[low], %[first]\n"
            "vpmaddubsw %[second], %[high], %[second]"
            : [first] "=&x"(first), [second] "=&x"(second)
            : [a] "m"(four), [low] "x"(low), [high] "x"(high));
        sums[i][0] = step == 0 ? first : _mm256_add_epi16(sums[i][0], first);
        sums[i][1] = step == 0 ? second : _mm256_add_epi16(sums[i][1], second);
        asm volatile("" : "+x"(sums[i][0]), "+x"(sums[i][1]));
      }
    }
    QUENCH_UNROLL
    for (int half = 0; half < 2; ++half) {
      const __m256 scales = scales_of(groups, half);
      const __m256 zero_points = _mm256_cvtepi32_ps(zero_points_of(groups, half));
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const RoundedBlock& x = args.a.row<RoundedBlock>(i)[block];
        const __m256 sum =
            _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[i][half], _mm256_set1_epi16(1)));
        const __m256 centred = _mm256_fnmadd_ps(zero_points, _mm256_set1_ps(x.sum), sum);
        totals[i][half] = _mm256_fmadd_ps(centred, scales * x.scale, totals[i][half]);
      }
    }
  }
  for (int i = 0; i < kRows; ++i) std::memcpy(args.c.row(i), totals[i], sizeof(totals[i]));
}

template <int kRows>
QUENCH_F16C void float_tile(const NibbleTileArgs& given) {
  const NibbleTileArgs args = given;
  __m256 totals[kRows][2] = {};
  Groups groups(args);
  const std::byte* weights = args.weights;
  for (int64_t block = 0; block < args.blocks;
       ++block, weights += kBlockBytes, groups.next_block()) {
    for (int half = 0; half < 2; ++half) {
      const __m256i zero_points = zero_points_of(groups, half);
      // A lone row would wait on a single sum, so even and odd k each have one.
      __m256 sums[kRows][2] = {};
#pragma GCC unroll 1
      for (int line = 0; line < kLinesPerBlock; ++line) {
        __builtin_prefetch(weights + line * kLineBytes + kPrefetchBytes);
        const __m256i eight = load(weights + line * kLineBytes + half * kHalfLine);
        QUENCH_UNROLL
        for (int k = 0; k < 8; ++k) {
          const __m256i nibbles = _mm256_srli_epi32(eight, 4 * k) & _mm256_set1_epi32(15);
          const __m256 w = _mm256_cvtepi32_ps(_mm256_sub_epi32(nibbles, zero_points));
          QUENCH_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const float x = args.a.row<float>(i)[block * kBlock + 8 * line + k];
            sums[i][k % 2] = _mm256_fmadd_ps(_mm256_set1_ps(x), w, sums[i][k % 2]);
          }
        }
      }
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i)
        totals[i][half] =
            _mm256_fmadd_ps(sums[i][0] + sums[i][1], scales_of(groups, half), totals[i][half]);
    }
  }
  for (int i = 0; i < kRows; ++i) std::memcpy(args.c.row(i), totals[i], sizeof(totals[i]));
}

}  // namespace

void use_avx2(NibbleTiles& tiles) {
  tiles = {"int4_avx2_4x16",
           round_blocks_avx2,
           {rounded_tile<1>, rounded_tile<2>, rounded_tile<3>, rounded_tile<4>},
           {float_tile<1>, float_tile<2>, float_tile<3>, float_tile<4>}};
}

}  // namespace quench::cpu
#endif
