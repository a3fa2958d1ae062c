#include "cpu/products/chain_lengths.h"

#include "cpu/tiles/tile_template.h"

#if defined(__x86_64__)
#include "cpu/tiles/avx2.h"

namespace quench::cpu {
namespace {

constexpr int64_t kSpanBytes = kChainSpan * kPanelColumns;
// The weights' squares are counted in these, so that their sums fit 16 bits.
constexpr int kSquareUnitBits = 4;

QUENCH_AVX2 inline __m256i swap_halves(__m256i x) { return _mm256_permute2x128_si256(x, x, 1); }
QUENCH_AVX2 inline __m256i swap_64(__m256i x) { return _mm256_shuffle_epi32(x, 0x4e); }
QUENCH_AVX2 inline __m256i swap_32(__m256i x) { return _mm256_shuffle_epi32(x, 0xb1); }

// Of each of the two 16-bit lanes, over all eight pairs of them.
QUENCH_AVX2 inline __m256i largest_lanes(__m256i x) {
  x = _mm256_max_epu16(x, swap_halves(x));
  x = _mm256_max_epu16(x, swap_64(x));
  return _mm256_max_epu16(x, swap_32(x));
}

// Raises `largest` to the measures, and then the eighths, of eight columns, counting their weights
// of one sign or both.
template <bool kPositive, bool kNegative>
QUENCH_AVX2 inline void measure_weights(const std::byte* weights,
                                        __m256i (&largest)[kMeasures + 8]) {
  const __m256i zero = _mm256_setzero_si256();
  __m256i quarters[4] = {};
  __m256i eighth = zero;
  QUENCH_UNROLL
  for (int step = 0; step < kChainSpan / 4; ++step) {
    const __m256i w = load(weights + step * kLineBytes);
    const __m256i positive = kPositive ? _mm256_max_epi8(w, zero) : zero;
    const __m256i negative = kNegative ? _mm256_min_epi8(w, zero) : zero;
    // -128 has a size only as an unsigned byte.
    const __m256i sizes = _mm256_abs_epi8(kPositive && kNegative ? w : positive | negative);
    __m256i squares = _mm256_set1_epi16((1 << kSquareUnitBits) - 1);
    if (kPositive) squares = _mm256_add_epi16(squares, _mm256_maddubs_epi16(sizes, positive));
    if (kNegative) squares = _mm256_sub_epi16(squares, _mm256_maddubs_epi16(sizes, negative));
    squares = _mm256_srli_epi16(squares, kSquareUnitBits);
    eighth = step % 2 == 0 ? squares : _mm256_add_epi16(eighth, squares);
    if (step % 2 == 0) continue;
    quarters[step / 4] = _mm256_add_epi16(quarters[step / 4], eighth);
    __m256i& place = largest[kMeasures + kQuarters[step / 4] + step % 4 / 2];
    place = _mm256_max_epu16(place, eighth);
  }
  const __m256i first = _mm256_add_epi16(quarters[0], quarters[1]);
  const __m256i second = _mm256_add_epi16(quarters[2], quarters[3]);
  const __m256i found[] = {quarters[0], first,       quarters[2],
                           second,      quarters[1], _mm256_add_epi16(first, second),
                           quarters[3]};
  QUENCH_UNROLL
  for (int i = 0; i < kMeasures; ++i) largest[i] = _mm256_max_epu16(largest[i], found[i]);
}

// The largest factor of each size that keeps it within `room`, and at most `most`.
template <class T, size_t kCount>
QUENCH_AVX2 inline std::array<T, kCount> quotients(float room,
                                                   const std::array<uint16_t, kCount>& sizes,
                                                   int32_t most) {
  // Lest a quotient be rounded up to a whole number.
  room *= 1 - 1e-6f;
  std::array<T, kCount> factors;
  for (size_t i = 0; i < kCount; ++i) {
    const auto size = static_cast<float>(std::max<int32_t>(sizes[i], 1));
    factors[i] = static_cast<T>(std::min(static_cast<int32_t>(room / size), most));
  }
  return factors;
}

// Weights of opposite signs cannot saturate, and neither can others whose sum is as small.
QUENCH_AVX2 inline std::array<uint8_t, kChainSpan / 2> pair_limits(const std::byte* weights) {
  const __m256i ones = _mm256_set1_epi8(1);
  std::array<uint16_t, kChainSpan / 2> sums;
  QUENCH_UNROLL
  for (size_t step = 0; step < kChainSpan / 4; ++step, weights += kLineBytes) {
    const __m256i low = _mm256_abs_epi16(_mm256_maddubs_epi16(ones, load(weights)));
    const __m256i high = _mm256_abs_epi16(_mm256_maddubs_epi16(ones, load(weights + kHalfLine)));
    _mm_storeu_si32(&sums[4 * size_t{kQuarters[step / 4]} + step % 4 * 2],
                    _mm256_castsi256_si128(largest_lanes(_mm256_max_epu16(low, high))));
  }
  return quotients<uint8_t>(INT16_MAX, sums, UINT8_MAX);
}

QUENCH_AVX2 inline std::array<uint16_t, 16> norm_limits(const __m256i* largest, size_t count) {
  constexpr int32_t kRoom = (INT16_MAX * INT16_MAX / 4) >> kSquareUnitBits;
  std::array<uint16_t, 16> squares = {};
  for (size_t i = 0; i < count; ++i)
    _mm_storeu_si32(&squares[2 * i], _mm256_castsi256_si128(largest_lanes(largest[i])));
  // A measure that has saturated is over every limit.
  return quotients<uint16_t>(kRoom, squares, UINT16_MAX - 1);
}

QUENCH_AVX2 SpanMeasures limits_of(const std::byte* weights, int zero_point) {
  __m256i largest[kMeasures + 8] = {};
  for (const std::byte* half : {weights, weights + kHalfLine}) {
    if (zero_point != 0) {
      measure_weights<true, true>(half, largest);
    } else {
      // No activation is negative, so weights of one sign only take away from the other's sum.
      measure_weights<true, false>(half, largest);
      measure_weights<false, true>(half, largest);
    }
  }
  SpanMeasures limits = {.norms = norm_limits(largest, kMeasures),
                         .pairs = {},
                         .eighths = norm_limits(largest + kMeasures, 8)};
  if (zero_point != 0) limits.pairs = pair_limits(weights);
  return limits;
}

QUENCH_AVX2 inline __m256i larger_of_pairs(__m256i x) {
  return _mm256_srli_epi16(_mm256_max_epu8(x, _mm256_slli_epi16(x, 8)), 8);
}

// For each pair of bytes, the sum of d * ceil(d / 4), where d is the distance from the zero point.
template <bool kHasZeroPoint>
QUENCH_AVX2 inline __m256 quarter_squares(__m256i x, __m256i zero_point) {
  if (kHasZeroPoint) x = _mm256_subs_epu8(x, zero_point) | _mm256_subs_epu8(zero_point, x);
  const __m256i zero = _mm256_setzero_si256();
  return _mm256_castsi256_ps(
      _mm256_maddubs_epi16(x, _mm256_avg_epu8(_mm256_avg_epu8(x, zero), zero)));
}

template <bool kHasZeroPoint>
QUENCH_AVX2 void measure_rows(Rows a, int64_t rows, int zero_point,
                              std::span<SpanMeasures> measures) {
  const __m256i zero_points = _mm256_set1_epi8(static_cast<char>(zero_point));
  for (SpanMeasures& measure : measures) {
    __m256i quarters = _mm256_setzero_si256();
    __m256i eighths = quarters;
    __m256i halves = quarters;
    __m256i whole = quarters;
    __m256i low_bytes = quarters;
    __m256i high_bytes = quarters;
    for (int64_t i = 0; i < rows; ++i) {
      const __m256i low = load(a.row(i));
      const __m256i high = load(a.row(i) + kHalfLine);
      if (kHasZeroPoint) low_bytes = _mm256_max_epu8(low_bytes, low);
      if (kHasZeroPoint) high_bytes = _mm256_max_epu8(high_bytes, high);
      const __m256 first = quarter_squares<kHasZeroPoint>(low, zero_points);
      const __m256 second = quarter_squares<kHasZeroPoint>(high, zero_points);
      __m256i sums = _mm256_adds_epu16(_mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88)),
                                       _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xdd)));
      eighths = _mm256_max_epu16(eighths, sums);
      sums = _mm256_adds_epu16(sums, swap_32(sums));
      quarters = _mm256_max_epu16(quarters, sums);
      sums = _mm256_adds_epu16(sums, swap_halves(sums));
      halves = _mm256_max_epu16(halves, sums);
      whole = _mm256_max_epu16(whole, _mm256_adds_epu16(sums, swap_64(sums)));
    }
    quarters = _mm256_blend_epi32(quarters, halves, 1 << kHalf0 | 1 << kHalf1);
    store(&measure.norms, _mm256_blend_epi32(quarters, whole, 1 << kWholeSpan));
    store(&measure.pairs,
          _mm256_packus_epi16(larger_of_pairs(low_bytes), larger_of_pairs(high_bytes)));
    store(&measure.eighths, eighths);
    a.data += kChainSpan;
  }
}

// A quarter's pairs and eighths lie where its measure and the next one do.
QUENCH_AVX2 uint32_t compare(const SpanMeasures* measures, int64_t tiles, int64_t stride,
                             std::span<const SpanMeasures> limits, uint32_t* excesses) {
  const __m256i zero = _mm256_setzero_si256();
  uint32_t any = 0;
  for (size_t span = 0; span < limits.size(); ++span) {
    const __m256i most_norms = load(&limits[span].norms);
    const __m256i most_pairs = load(&limits[span].pairs);
    const __m256i most_eighths = load(&limits[span].eighths);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const SpanMeasures& measure = measures[tile * stride + span];
      const __m256i norms = _mm256_subs_epu16(load(&measure.norms), most_norms);
      const __m256i rest = _mm256_subs_epu8(load(&measure.pairs), most_pairs) |
                           _mm256_subs_epu16(load(&measure.eighths), most_eighths);
      const __m256i within = (_mm256_cmpeq_epi16(norms, zero) | _mm256_set1_epi16(INT16_MIN)) &
                             _mm256_cmpeq_epi64(rest, zero);
      const auto bits = ~static_cast<uint32_t>(_mm256_movemask_epi8(within));
      excesses[tile * limits.size() + span] = bits;
      any |= bits;
    }
  }
  return any;
}

// For eight columns of one span. Chain i has the two parts 2i + 1 and 2i + 2.
template <int kShortest>
QUENCH_AVX2 inline void start_columns(const std::byte* weights, __m256i factor, std::byte* starts) {
  constexpr int kLeaves = kChainSpan / 4 / kShortest;
  __m256i sums[2 * kLeaves - 1] = {};
  QUENCH_UNROLL
  for (int step = 0; step < kChainSpan / 4; ++step) {
    __m256i& sum = sums[kLeaves - 1 + step / kShortest];
    sum = _mm256_add_epi16(
        sum, _mm256_maddubs_epi16(_mm256_set1_epi8(1), load(weights + step * kLineBytes)));
    if (step % kShortest == kShortest - 1) sum = _mm256_mullo_epi16(sum, factor);
  }
  QUENCH_UNROLL
  for (int i = 2 * kLeaves - 2; i >= 0; --i) {
    if (i < kLeaves - 1) sums[i] = _mm256_add_epi16(sums[2 * i + 1], sums[2 * i + 2]);
    store(starts + i * kLineBytes, sums[i]);
  }
}

// For chains of kShortest steps and more.
template <int kShortest>
QUENCH_AVX2 void start_spans(const std::byte* weights, int64_t spans, int zero_point,
                             std::byte* starts) {
  const __m256i factor = _mm256_set1_epi16(static_cast<int16_t>(-zero_point));
  for (; spans > 0; --spans, weights += kSpanBytes, starts += kStartsPerSpan * kLineBytes) {
    start_columns<kShortest>(weights, factor, starts);
    start_columns<kShortest>(weights + kHalfLine, factor, starts + kHalfLine);
  }
}

}  // namespace

Tensor span_limits(const Tensor& panels, int zero_point) {
  const int64_t spans = panels.size() / kSpanBytes;
  Tensor limits(DType::kU8, {spans, sizeof(SpanMeasures)});
  for (int64_t span = 0; span < spans; ++span) {
    reinterpret_cast<SpanMeasures*>(limits.mutable_data())[span] =
        limits_of(panels.data() + span * kSpanBytes, zero_point);
  }
  return limits;
}

void measure_spans(Rows a, int64_t rows, int zero_point, std::span<SpanMeasures> measures) {
  (zero_point != 0 ? measure_rows<true> : measure_rows<false>)(a, rows, zero_point, measures);
}

uint32_t find_excesses(const SpanMeasures* measures, int64_t tiles, int64_t stride,
                       std::span<const SpanMeasures> limits, uint32_t* excesses) {
  return compare(measures, tiles, stride, limits, excesses);
}

void start_chains(const std::byte* weights, int64_t spans, int zero_point, uint32_t any_excess,
                  int16_t* starts) {
  const bool has_eighths = std::ranges::any_of(
      kQuarters, [&](Measure quarter) { return (any_excess & excess_of(quarter)) != 0; });
  (has_eighths ? start_spans<2> : start_spans<4>)(weights, spans, zero_point,
                                                  reinterpret_cast<std::byte*>(starts));
}

}  // namespace quench::cpu

#else
// No microkernel takes chains here, so nothing calls these.
namespace quench::cpu {
Tensor span_limits(const Tensor&, int) { return {}; }
void measure_spans(Rows, int64_t, int, std::span<SpanMeasures>) {}
uint32_t find_excesses(const SpanMeasures*, int64_t, int64_t, std::span<const SpanMeasures>,
                       uint32_t*) {
  return 0;
}
void start_chains(const std::byte*, int64_t, int, uint32_t, int16_t*) {}
}  // namespace quench::cpu
#endif
