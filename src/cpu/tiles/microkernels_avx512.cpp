// AVX-512, where one vector is one step of a panel. Floats and VNNI differ in a single instruction.
#include "cpu/tiles/tile_template.h"

#if defined(__x86_64__)
#include <immintrin.h>

namespace quench::cpu {
namespace {

template <bool kIsFloat, int kRows, int kPanels>
struct Tile {
  using Sums = __m512i[kRows][kPanels];

  [[gnu::always_inline, gnu::target("avx512f,avx512vnni")]] static void step(
      Sums& sums, const std::byte* a, int64_t a_stride, const std::byte* b, int64_t panel_stride) {
    __m512i weights[kPanels];
    QUENCH_UNROLL
    for (int j = 0; j < kPanels; ++j) weights[j] = _mm512_loadu_si512(b + j * panel_stride);
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const __m512i x = _mm512_set1_epi32(read_as<int32_t>(a + i * a_stride));
      QUENCH_UNROLL
      for (int j = 0; j < kPanels; ++j) {
        // An array element as the operand would keep all the sums in memory.
        __m512i sum = sums[i][j];
        if constexpr (kIsFloat) {
          asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights[j]));
        } else {
          asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights[j]));
        }
        sums[i][j] = sum;
      }
    }
  }

  [[gnu::target("avx512f,avx512vnni")]] static void run(const TileArgs& args) {
    Sums sums;
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      QUENCH_UNROLL
      for (int j = 0; j < kPanels; ++j) {
        sums[i][j] = args.accumulate || !kIsFloat
                         ? _mm512_loadu_si512(args.first_sums() + i * args.first_sums_stride() +
                                              j * kLineBytes)
                         : _mm512_setzero_si512();
      }
    }
    const std::byte* a = args.a;
    const std::byte* b = args.b;
    const std::byte* prefetch = args.prefetch;
    const int64_t a_stride = args.a_stride;
    const int64_t panel_stride = args.panel_stride;
    for (int64_t left = kIsFloat ? args.depth : args.depth / 4; left > 0;
         left -= kStepsPerPrefetch) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      for (const std::byte* end = a + 4 * std::min(left, kStepsPerPrefetch); a != end;
           a += 4, b += kLineBytes) {
        step(sums, a, a_stride, b, panel_stride);
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      QUENCH_UNROLL
      for (int j = 0; j < kPanels; ++j)
        _mm512_storeu_si512(args.c + i * args.c_stride + j * kLineBytes, sums[i][j]);
    }
  }
};

template <int kRows, int kPanels>
using FloatTile = Tile<true, kRows, kPanels>;
template <int kRows, int kPanels>
using VnniTile = Tile<false, kRows, kPanels>;

}  // namespace

std::vector<Microkernel> avx512_microkernels() {
  using enum Arithmetic;
  return {
      microkernel_row<FloatTile, 6, 4>("f32_avx512_6x64", kFloat, Isa::kAvx512),
      microkernel_row<FloatTile, 8, 2>("f32_avx512_8x32", kFloat, Isa::kAvx512),
      microkernel_row<VnniTile, 6, 4>("int8_avx512vnni_6x64", kBytes, Isa::kAvx512Vnni, 4),
      microkernel_row<VnniTile, 8, 2>("int8_avx512vnni_8x32", kBytes, Isa::kAvx512Vnni, 4),
  };
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::avx512_microkernels() { return {}; }
#endif
