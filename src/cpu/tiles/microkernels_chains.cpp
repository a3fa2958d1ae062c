// Bytes on AVX2, in 16-bit chains: one multiply and one add for 32 products. The 16-bit sums wrap,
// and are exact once their chain is complete; only then are they widened. A chain is one piece of
// assembly: given its steps one by one, g++ spills the sums.
#include <algorithm>

#include "cpu/products/chain_lengths.h"
#include "cpu/tiles/tile_template.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include "cpu/tiles/avx2.h"

namespace quench::cpu {
namespace {

constexpr int kSpanSteps = kChainSpan / 4;
constexpr int kQuarterSteps = kSpanSteps / 4;
constexpr int64_t kStartsPerLine = 2 * kPanelColumns;
static_assert(kSpanSteps == kStepsPerPrefetch);

constexpr std::array<int16_t, 16> kOnes = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// Step k of a row, into the registers of its two sums. Without starts, the first needs no addition.
// clang-format off
#define QUENCH_STEP(row, low, high)                                   \
  ".if " #row " < %c[rows]\n"                                         \
  "  vpbroadcastd \\k * 4(%[a" #row "]), %%ymm14\n"                   \
  "  .if \\k == 0\n"                                                  \
  "    vpmaddubsw %%ymm12, %%ymm14, %%ymm" #low "\n"                  \
  "    vpmaddubsw %%ymm13, %%ymm14, %%ymm" #high "\n"                 \
  "    .if %c[has_starts]\n"                                          \
  "      vpaddw (%[starts]), %%ymm" #low ", %%ymm" #low "\n"          \
  "      vpaddw 32(%[starts]), %%ymm" #high ", %%ymm" #high "\n"      \
  "    .endif\n"                                                      \
  "  .else\n"                                                         \
  "    vpmaddubsw %%ymm12, %%ymm14, %%ymm15\n"                        \
  "    vpmaddubsw %%ymm13, %%ymm14, %%ymm14\n"                        \
  "    vpaddw %%ymm15, %%ymm" #low ", %%ymm" #low "\n"                \
  "    vpaddw %%ymm14, %%ymm" #high ", %%ymm" #high "\n"              \
  "  .endif\n"                                                        \
  ".endif\n"
// clang-format on

// A tile's place along K, and its 32-bit totals. Dense and on the stack, those need no register for
// their address.
template <int kRows>
class Chains {
 public:
  [[gnu::always_inline]] QUENCH_AVX2 Chains(const TileArgs& args, __m256i* totals)
      : a_(args), b_(args.b), totals_(totals) {
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      totals_[i] = args.accumulate ? load(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine)
                                   : _mm256_setzero_si256();
    }
  }

  // Six rows fill all 16 registers: twelve sums, the weights in 12 and 13, and two to work in.
  template <int kSteps, bool kHasStarts>
  [[gnu::always_inline]] QUENCH_AVX2 void chain(const int16_t* starts) {
    const auto row = [&](int i) { return a_.at(std::min(i, kRows - 1), 0); };
    asm volatile(
        ".irp k, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        ".if \\k < %c[steps]\n"
        "  vmovdqu \\k * 64(%[b]), %%ymm12\n"
        "  vmovdqu \\k * 64 + 32(%[b]), %%ymm13\n"                        //
        QUENCH_STEP(0, 0, 1) QUENCH_STEP(1, 2, 3) QUENCH_STEP(2, 4, 5)    //
        QUENCH_STEP(3, 6, 7) QUENCH_STEP(4, 8, 9) QUENCH_STEP(5, 10, 11)  //
        ".endif\n"
        ".endr\n"
        "vmovdqu %[ones], %%ymm12\n"
        ".irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n"
        ".if \\i < 2 * %c[rows]\n"
        "  vpmaddwd %%ymm12, %%ymm\\i, %%ymm\\i\n"
        "  vpaddd \\i * 32(%[totals]), %%ymm\\i, %%ymm\\i\n"
        "  vmovdqa %%ymm\\i, \\i * 32(%[totals])\n"
        ".endif\n"
        ".endr"
        :
        : [a0] "r"(row(0)), [a1] "r"(row(1)), [a2] "r"(row(2)), [a3] "r"(row(3)), [a4] "r"(row(4)),
          [a5] "r"(row(5)), [b] "r"(b_), [starts] "r"(starts), [totals] "r"(totals_),
          [ones] "m"(kOnes), [rows] "i"(kRows), [steps] "i"(kSteps),
          [has_starts] "i"(kHasStarts ? 1 : 0)
        : "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
          "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    advance(kSteps);
  }

  // For any operands, at half the speed.
  [[gnu::always_inline]] QUENCH_AVX2 void widen_quarter(const TileArgs& args) {
    widen(a_.at(0, 0), b_, args, totals_);
    advance(kQuarterSteps);
  }

  [[gnu::always_inline]] QUENCH_AVX2 void finish(const TileArgs& args) const {
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      store(args.c + i / 2 * args.c_stride + i % 2 * kHalfLine, totals_[i]);
  }

 private:
  [[gnu::always_inline]] void advance(int steps) {
    a_.advance(steps);
    b_ += steps * kLineBytes;
  }

  // Each 128-bit half of `x` has two values for each step.
  [[gnu::always_inline]] QUENCH_AVX2 static void add_steps(__m256i x, const __m256i* weights,
                                                           __m256i (&sums)[2]) {
    const __m256i steps[] = {_mm256_shuffle_epi32(x, 0x00), _mm256_shuffle_epi32(x, 0x55),
                             _mm256_shuffle_epi32(x, 0xaa), _mm256_shuffle_epi32(x, 0xff)};
    QUENCH_UNROLL
    for (int j = 0; j < 2 * kQuarterSteps; ++j)
      sums[j % 2] = _mm256_add_epi32(sums[j % 2], _mm256_madd_epi16(steps[j / 2], weights[j]));
  }

  // Even and odd bytes are widened to 16 bits before they are multiplied.
  [[gnu::noinline]] QUENCH_AVX2 static void widen(const std::byte* a, const std::byte* b,
                                                  const TileArgs& args, __m256i* totals) {
    __m256i even[2 * kQuarterSteps];
    __m256i odd[2 * kQuarterSteps];
    QUENCH_UNROLL
    for (int j = 0; j < 2 * kQuarterSteps; ++j) {
      const __m256i weights = load(b + j * kHalfLine);
      even[j] = _mm256_srai_epi16(_mm256_slli_epi16(weights, 8), 8);
      odd[j] = _mm256_srai_epi16(weights, 8);
    }
    const __m256i zero_point = _mm256_set1_epi16(args.zero_point);
#pragma GCC unroll 1
    for (int i = 0; i < kRows; ++i, a += args.a_stride, totals += 2) {
      const __m256i bytes =
          _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(a)));
      const __m256i x_even = _mm256_sub_epi16(bytes & _mm256_set1_epi16(0xff), zero_point);
      const __m256i x_odd = _mm256_sub_epi16(_mm256_srli_epi16(bytes, 8), zero_point);
      __m256i sums[] = {totals[0], totals[1]};
      add_steps(x_even, even, sums);
      add_steps(x_odd, odd, sums);
      totals[0] = sums[0];
      totals[1] = sums[1];
    }
  }

  RowPointers<kRows> a_;
  const std::byte* b_;
  __m256i* totals_;
};

// Every chain is a whole span.
template <int kRows, int kPanels>
struct BoundedTile {
  QUENCH_AVX2 static void run(const TileArgs& args) {
    __m256i totals[2 * kRows];
    Chains<kRows> chains(args, totals);
    const std::byte* prefetch = args.prefetch;
    const int16_t* starts = args.chain_starts;
    for (int64_t left = args.depth / kChainSpan; left > 0; --left, starts += kStartsPerLine) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      chains.template chain<kSpanSteps, true>(starts);
    }
    chains.finish(args);
  }
};

// Each chain is the longest that is within its limits.
template <int kRows, int kPanels>
struct MeasuredTile {
  static void run(const TileArgs& args) {
    args.zero_point != 0 ? run_spans<true>(args) : run_spans<false>(args);
  }

  // Chain 0 is the span, and chain i has the two parts 2i + 1 and 2i + 2.
  template <int kSteps, bool kHasStarts>
  [[gnu::always_inline]] QUENCH_AVX2 static void run_chain(Chains<kRows>& chains,
                                                           const int16_t* starts, int64_t index) {
    chains.template chain<kSteps, kHasStarts>(kHasStarts ? starts + index * kStartsPerLine
                                                         : nullptr);
  }

  template <bool kHasStarts>
  [[gnu::always_inline]] QUENCH_AVX2 static void run_parts(Chains<kRows>& chains,
                                                           const TileArgs& args,
                                                           const int16_t* starts, uint32_t excesses,
                                                           int64_t quarters) {
    constexpr uint32_t kFirstHalf = excess_of(kHalf0) | excess_of(kQuarter0) | excess_of(kQuarter1);
    for (int64_t quarter = 0; quarter < quarters; ++quarter) {
      // Each quarter's measures lie as the first one's do, and so do the second half's.
      const uint32_t excess = excesses >> (4 * kQuarters[quarter]);
      if (quarter % 2 == 0 && (excess & kFirstHalf) == 0 && quarter + 1 < quarters) {
        run_chain<2 * kQuarterSteps, kHasStarts>(chains, starts, 1 + quarter++ / 2);
      } else if ((excess & excess_of(kQuarter0)) == 0) {
        run_chain<kQuarterSteps, kHasStarts>(chains, starts, 3 + quarter);
      } else if ((excess & lacks_chains(kQuarter0)) == 0) {
        run_chain<kQuarterSteps / 2, kHasStarts>(chains, starts, 7 + 2 * quarter);
        run_chain<kQuarterSteps / 2, kHasStarts>(chains, starts, 8 + 2 * quarter);
      } else {
        chains.widen_quarter(args);
      }
    }
  }

  template <bool kHasStarts>
  QUENCH_AVX2 static void run_spans(const TileArgs& args) {
    __m256i totals[2 * kRows];
    Chains<kRows> chains(args, totals);
    const std::byte* prefetch = args.prefetch;
    const int16_t* starts = args.chain_starts;
    const uint32_t* excesses = args.excesses;
    for (int64_t quarters = args.depth / (kChainSpan / 4); quarters > 0;
         quarters -= 4, ++excesses) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      if (*excesses == 0 && quarters >= 4) {
        run_chain<kSpanSteps, kHasStarts>(chains, starts, 0);
      } else {
        run_parts<kHasStarts>(chains, args, starts, *excesses, std::min<int64_t>(quarters, 4));
      }
      if (kHasStarts) starts += kStartsPerSpan * kStartsPerLine;
    }
    chains.finish(args);
  }
};

}  // namespace

std::vector<Microkernel> chain_microkernels() {
  using enum Arithmetic;
  return {
      microkernel_row<BoundedTile, 6>("int8_chained_avx2_6x16", kChainedBytes, Isa::kAvx2,
                                      kChainSpan),
      microkernel_row<BoundedTile, 5>("int8_chained_avx2_5x16", kChainedBytes, Isa::kAvx2,
                                      kChainSpan),
      microkernel_row<BoundedTile, 4>("int8_chained_avx2_4x16", kChainedBytes, Isa::kAvx2,
                                      kChainSpan),
      microkernel_row<MeasuredTile, 6>("int8_measured_avx2_6x16", kMeasuredBytes, Isa::kAvx2,
                                       kChainSpan / 4),
  };
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::chain_microkernels() { return {}; }
#endif
