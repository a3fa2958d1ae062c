// Floats on AVX2, and bytes on AVX-VNNI. Steps that must keep to their registers are written in
// assembly: left to themselves, compilers reorder the sums and spill them.
#include "cpu/tiles/tile_template.h"

#if defined(__x86_64__)
#include "cpu/tiles/avx2.h"

namespace quench::cpu {
namespace {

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

constexpr int kUnrolledSteps = 4;

template <int kRows, int kPanels>
struct VnniTile {
  QUENCH_AVX2 static void run(const TileArgs& args) {
    __m256i sums[2 * kRows];
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      sums[i] = load(args.first_sums() + i / 2 * args.first_sums_stride() + i % 2 * kHalfLine);
    RowPointers<kRows> a(args);
    const std::byte* b = args.b;
    const std::byte* prefetch = args.prefetch;
    const int64_t steps = args.depth / 4;
    for (int64_t done = 0; done < steps; done += kUnrolledSteps, a.advance(kUnrolledSteps)) {
      if (done % kStepsPerPrefetch == 0) prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      QUENCH_UNROLL
      for (int k = 0; k < kUnrolledSteps; ++k, b += kLineBytes) {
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
      microkernel_row<VnniTile, 6>("int8_avxvnni_6x16", kBytes, Isa::kAvxVnni, 4 * kUnrolledSteps),
  };
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::avx2_microkernels() { return {}; }
#endif
