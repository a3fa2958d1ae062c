// AVX2, with and without AVX-VNNI. Steps that must keep to their registers are written in assembly:
// left to themselves, compilers reorder the sums and spill them.
#include "cpu/tile_template.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define QUENCH_AVX2 __attribute__((target("avx2,fma")))

namespace quench::cpu {
namespace {

constexpr int64_t kHalfLine = kLineBytes / 2;
static_assert(kChainSpan == 4 * kStepsPerPrefetch);

QUENCH_AVX2 inline __m256i load(const void* address) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(address));
}

QUENCH_AVX2 inline void store(void* address, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(address), value);
}

// Twelve sums, two weight vectors and a broadcast.
template <int kRows, int kPanels>
struct FloatTile {
  [[gnu::always_inline]] QUENCH_AVX2 static void step(__m256 (&sums)[kRows][2],
                                                      const RowPointers<kRows>& a, int k,
                                                      const std::byte* b) {
    const __m256 low = _mm256_castsi256_ps(load(b));
    const __m256 high = _mm256_castsi256_ps(load(b + kHalfLine));
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      __m256 x;
      asm volatile(
          "vbroadcastss %[a], %[x]\n"
          "vfmadd231ps %[low], %[x], %[s0]\n"
          "vfmadd231ps %[high], %[x], %[s1]"
          : [s0] "+x"(sums[i][0]), [s1] "+x"(sums[i][1]), [x] "=&x"(x)
          : [a] "m"(a.at(i, k)), [low] "x"(low), [high] "x"(high));
    }
  }

  QUENCH_AVX2 static void run(const TileArgs& args) {
    __m256 sums[kRows][2];
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const std::byte* c = args.c + i / 2 * args.c_stride + i % 2 * kHalfLine;
      sums[i / 2][i % 2] = args.accumulate ? _mm256_castsi256_ps(load(c)) : _mm256_setzero_ps();
    }
    RowPointers<kRows> a(args);
    const std::byte* b = args.b;
    const std::byte* prefetch = args.prefetch;
    for (int64_t left = args.depth / kStepsPerPrefetch; left > 0; --left) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      QUENCH_UNROLL
      for (int k = 0; k < kStepsPerPrefetch; ++k) step(sums, a, k, b + k * kLineBytes);
      a.advance(kStepsPerPrefetch);
      b += kLineBytes * kStepsPerPrefetch;
    }
    for (int64_t left = args.depth % kStepsPerPrefetch; left > 0;
         --left, a.advance(1), b += kLineBytes) {
      step(sums, a, 0, b);
    }
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      store(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine,
            _mm256_castps_si256(sums[i / 2][i % 2]));
    }
  }
};

// One multiply and one add for 32 products. The 16-bit sums wrap, and are exact once their span is
// complete; only then are they widened into c. Six rows fill all 16 registers.
template <int kRows, int kPanels>
struct ChainedTile {
  QUENCH_AVX2 static void run(const TileArgs& args) {
    RowPointers<kRows> a(args);
    const std::byte* b = args.b;
    const std::byte* prefetch = args.prefetch;
    const int16_t* starts = args.chain_starts;
    // Dense and on the stack, c needs no register for its address.
    __m256i totals[2 * kRows];
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      totals[i] = args.accumulate ? load(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine)
                                  : _mm256_setzero_si256();
    }
    const __m256i ones = _mm256_set1_epi16(1);
    for (int64_t left = args.depth / kChainSpan; left > 0; --left) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      __m256i sums[2 * kRows];
      QUENCH_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) sums[i] = load(starts + i % 2 * 16);
      QUENCH_UNROLL
      for (int k = 0; k < kChainSpan / 4; ++k) {
        const __m256i low = load(b + k * kLineBytes);
        const __m256i high = load(b + k * kLineBytes + kHalfLine);
        QUENCH_UNROLL
        for (int i = 0; i < kRows; ++i) {
          __m256i x;
          __m256i pairs;
          asm volatile(
              "vpbroadcastd %[a], %[x]\n"
              "vpmaddubsw %[low], %[x], %[pairs]\n"
              "vpmaddubsw %[high], %[x], %[x]\n"
              "vpaddw %[pairs], %[s0], %[s0]\n"
              "vpaddw %[x], %[s1], %[s1]"
              :
              [s0] "+x"(sums[2 * i]), [s1] "+x"(sums[2 * i + 1]), [x] "=&x"(x), [pairs] "=&x"(pairs)
              : [a] "m"(a.at(i, k)), [low] "x"(low), [high] "x"(high));
        }
      }
      QUENCH_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        asm volatile(
            "vpmaddwd %[ones], %[sum], %[sum]\n"
            "vpaddd %[total], %[sum], %[sum]\n"
            "vmovdqa %[sum], %[total]"
            : [sum] "+x"(sums[i]), [total] "+m"(totals[i])
            : [ones] "m"(ones));
      }
      a.advance(kStepsPerPrefetch);
      b += kChainSpan * kPanelColumns;
      starts += 2 * kPanelColumns;
    }
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      store(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine, totals[i]);
  }
};

// For any weights: even and odd bytes are widened to 16 bits before they are multiplied.
template <int kRows, int kPanels>
struct WideningTile {
  QUENCH_AVX2 static void run(const TileArgs& args) {
    __m256i sums[2 * kRows];
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      sums[i] = load(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine);
    const std::byte* prefetch = args.prefetch;
    for (int64_t k = 0; k < args.depth; k += 4) {
      if (k % kChainSpan == 0) prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      __m256i even[2];
      __m256i odd[2];
      QUENCH_UNROLL
      for (int j = 0; j < 2; ++j) {
        const __m256i weights = load(args.b + k * kPanelColumns + j * kHalfLine);
        even[j] = _mm256_srai_epi16(_mm256_slli_epi16(weights, 8), 8);
        odd[j] = _mm256_srai_epi16(weights, 8);
      }
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const __m256i x = _mm256_set1_epi32(read_as<int32_t>(args.a + i * args.a_stride + k));
        const __m256i x_even = _mm256_and_si256(x, _mm256_set1_epi16(0xff));
        const __m256i x_odd = _mm256_srli_epi16(x, 8);
        QUENCH_UNROLL
        for (int j = 0; j < 2; ++j) {
          const __m256i products = _mm256_add_epi32(_mm256_madd_epi16(x_even, even[j]),
                                                    _mm256_madd_epi16(x_odd, odd[j]));
          sums[2 * i + j] = _mm256_add_epi32(sums[2 * i + j], products);
        }
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      store(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine, sums[i]);
  }
};

template <int kRows, int kPanels>
struct VnniTile {
  QUENCH_AVX2 static void run(const TileArgs& args) {
    __m256i sums[2 * kRows];
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      sums[i] = load(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine);
    RowPointers<kRows> a(args);
    const std::byte* b = args.b;
    const std::byte* prefetch = args.prefetch;
    for (int64_t left = args.depth / kChainSpan; left > 0; --left, a.advance(kStepsPerPrefetch)) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      QUENCH_UNROLL
      for (int k = 0; k < kChainSpan / 4; ++k, b += kLineBytes) {
        const __m256i low = load(b);
        const __m256i high = load(b + kHalfLine);
        QUENCH_UNROLL
        for (int i = 0; i < kRows; ++i) {
          __m256i x;
          asm volatile(
              "vpbroadcastd %[a], %[x]\n"
              "%{vex%} vpdpbusd %[low], %[x], %[s0]\n"
              "%{vex%} vpdpbusd %[high], %[x], %[s1]"
              : [s0] "+x"(sums[2 * i]), [s1] "+x"(sums[2 * i + 1]), [x] "=&x"(x)
              : [a] "m"(a.at(i, k)), [low] "x"(low), [high] "x"(high));
        }
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      store(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine, sums[i]);
  }
};

}  // namespace

std::vector<Microkernel> avx2_microkernels() {
  using enum Arithmetic;
  return {
      microkernel_row<FloatTile, 6>("f32_avx2_6x16", kFloat, Isa::kAvx2),
      microkernel_row<ChainedTile, 6>("int8_chained_avx2_6x16", kChainedBytes, Isa::kAvx2),
      microkernel_row<ChainedTile, 5>("int8_chained_avx2_5x16", kChainedBytes, Isa::kAvx2),
      microkernel_row<ChainedTile, 4>("int8_chained_avx2_4x16", kChainedBytes, Isa::kAvx2),
      microkernel_row<VnniTile, 6>("int8_avxvnni_6x16", kBytes, Isa::kAvxVnni),
      microkernel_row<WideningTile, 4>("int8_widening_avx2_4x16", kBytes, Isa::kAvx2),
  };
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::avx2_microkernels() { return {}; }
#endif
