// Bytes on AVX2, in 16-bit chains: one multiply and one add for 32 products. The 16-bit sums wrap,
// and are exact once their chain is complete; only then are they widened. The steps are written in
// assembly: left to themselves, compilers reorder the sums and spill them.
#include "cpu/chain_lengths.h"
#include "cpu/tile_template.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include "cpu/avx2.h"

namespace quench::cpu {
namespace {

constexpr int kSpanSteps = kChainSpan / 4;
constexpr int kQuarterSteps = kSpanSteps / 4;
static_assert(kSpanSteps == kStepsPerPrefetch);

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

  [[gnu::always_inline]] const std::byte* weights() const { return b_; }

  // Six rows fill all 16 registers. Without starts, the first step needs no addition.
  template <int kSteps, bool kHasStarts>
  [[gnu::always_inline]] QUENCH_AVX2 void chain(const int16_t* starts) {
    __m256i sums[2 * kRows];
    QUENCH_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      const __m256i low = load(b_ + k * kLineBytes);
      const __m256i high = load(b_ + k * kLineBytes + kHalfLine);
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (k == 0) {
          first_step<kHasStarts>(a_.at(i, k), low, high, starts, sums[2 * i], sums[2 * i + 1]);
        } else {
          step(a_.at(i, k), low, high, sums[2 * i], sums[2 * i + 1]);
        }
      }
    }
    const __m256i ones = _mm256_set1_epi16(1);
    QUENCH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      asm volatile(
          "vpmaddwd %[ones], %[sum], %[sum]\n"
          "vpaddd %[total], %[sum], %[sum]\n"
          "vmovdqa %[sum], %[total]"
          : [sum] "+x"(sums[i]), [total] "+m"(totals_[i])
          : [ones] "x"(ones));
    }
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
  using Quad = const std::byte (&)[4];

  [[gnu::always_inline]] void advance(int steps) {
    a_.advance(steps);
    b_ += steps * kLineBytes;
  }

  template <bool kHasStarts>
  [[gnu::always_inline]] QUENCH_AVX2 static void first_step(Quad a, __m256i low, __m256i high,
                                                            const int16_t* starts, __m256i& s0,
                                                            __m256i& s1) {
    asm volatile(
        "vpbroadcastd %[a], %[s1]\n"
        "vpmaddubsw %[low], %[s1], %[s0]\n"
        "vpmaddubsw %[high], %[s1], %[s1]"
        : [s0] "=&x"(s0), [s1] "=&x"(s1)
        : [a] "m"(a), [low] "x"(low), [high] "x"(high));
    if constexpr (kHasStarts) {
      const auto* line = reinterpret_cast<const __m256i_u*>(starts);
      asm volatile(
          "vpaddw %[low], %[s0], %[s0]\n"
          "vpaddw %[high], %[s1], %[s1]"
          : [s0] "+x"(s0), [s1] "+x"(s1)
          : [low] "m"(line[0]), [high] "m"(line[1]));
    }
  }

  [[gnu::always_inline]] QUENCH_AVX2 static void step(Quad a, __m256i low, __m256i high,
                                                      __m256i& s0, __m256i& s1) {
    __m256i x;
    __m256i pairs;
    asm volatile(
        "vpbroadcastd %[a], %[x]\n"
        "vpmaddubsw %[low], %[x], %[pairs]\n"
        "vpmaddubsw %[high], %[x], %[x]\n"
        "vpaddw %[pairs], %[s0], %[s0]\n"
        "vpaddw %[x], %[s1], %[s1]"
        : [s0] "+x"(s0), [s1] "+x"(s1), [x] "=&x"(x), [pairs] "=&x"(pairs)
        : [a] "m"(a), [low] "x"(low), [high] "x"(high));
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
    for (int64_t left = args.depth / kChainSpan; left > 0; --left, starts += 2 * kPanelColumns) {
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

  template <bool kHasStarts>
  QUENCH_AVX2 static void run_spans(const TileArgs& args) {
    constexpr int64_t kLine = 2 * kPanelColumns;
    constexpr uint32_t kFirstHalf = excess_of(kHalf0) | excess_of(kQuarter0) | excess_of(kQuarter1);
    __m256i totals[2 * kRows];
    Chains<kRows> chains(args, totals);
    const std::byte* const end = args.b + args.depth * kPanelColumns;
    const auto has = [&](int steps) { return chains.weights() + steps * kLineBytes <= end; };
    const std::byte* prefetch = args.prefetch;
    const int16_t* starts = args.chain_starts;
    for (const uint32_t* excesses = args.excesses; has(1); ++excesses) {
      prefetch = prefetch_lines(prefetch, args.prefetch_lines);
      if (*excesses == 0 && has(kSpanSteps)) {
        chains.template chain<kSpanSteps, kHasStarts>(starts);
      } else {
        for (int quarter = 0; quarter < 4 && has(1); ++quarter) {
          // The second half's measures lie as the first's do.
          const uint32_t excess = *excesses >> (quarter / 2 * 4 * kQuarter2);
          if (quarter % 2 == 0 && (excess & kFirstHalf) == 0 && has(2 * kQuarterSteps)) {
            chains.template chain<2 * kQuarterSteps, kHasStarts>(
                kHasStarts ? starts + (1 + quarter / 2) * kLine : nullptr);
            ++quarter;
          } else if ((excess & excess_of(quarter % 2 == 0 ? kQuarter0 : kQuarter1)) == 0) {
            chains.template chain<kQuarterSteps, kHasStarts>(
                kHasStarts ? starts + (3 + quarter) * kLine : nullptr);
          } else {
            chains.widen_quarter(args);
          }
        }
      }
      if (kHasStarts) starts += kStartsPerSpan * kLine;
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
