#include "cpu/chain_lengths.h"

#include "cpu/tile_template.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include "cpu/avx2.h"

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

// Raises `largest` to the measures of eight columns, counting their weights of one sign or both.
template <bool kPositive, bool kNegative>
QUENCH_AVX2 inline void measure_weights(const std::byte* weights, __m256i (&largest)[8]) {
  const __m256i zero = _mm256_setzero_si256();
  __m256i quarters[4] = {};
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
    quarters[step / 4] =
        _mm256_add_epi16(quarters[step / 4], _mm256_srli_epi16(squares, kSquareUnitBits));
    // Weights of opposite signs cannot saturate, and neither can those whose sum is as small.
    const __m256i pairs = _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), w));
    largest[kLargestByte] = _mm256_max_epu16(largest[kLargestByte], pairs);
  }
  const __m256i first = _mm256_add_epi16(quarters[0], quarters[1]);
  const __m256i second = _mm256_add_epi16(quarters[2], quarters[3]);
  const __m256i found[] = {quarters[0], first,       quarters[2],
                           second,      quarters[1], _mm256_add_epi16(first, second),
                           quarters[3]};
  QUENCH_UNROLL
  for (int i = 0; i < kLargestByte; ++i) largest[i] = _mm256_max_epu16(largest[i], found[i]);
}

QUENCH_AVX2 SpanMeasures limits_of(const std::byte* weights, int zero_point) {
  __m256i largest[8] = {};
  for (const std::byte* half : {weights, weights + kHalfLine}) {
    if (zero_point != 0) {
      measure_weights<true, true>(half, largest);
    } else {
      // No activation is negative, so weights of one sign only take away from the other's sum.
      measure_weights<true, false>(half, largest);
      measure_weights<false, true>(half, largest);
    }
  }
  constexpr int32_t kRoom = (INT16_MAX * INT16_MAX / 4) >> kSquareUnitBits;
  SpanMeasures limits;
  for (size_t i = 0; i < std::size(largest); ++i)
    _mm_storeu_si32(&limits.values[2 * i], _mm256_castsi256_si128(largest_lanes(largest[i])));
  // A measure that has saturated is over every limit.
  for (size_t i = 0; i < limits.values.size(); ++i) {
    const double room = i / 2 == kLargestByte ? INT16_MAX : kRoom;
    const auto limit = static_cast<int32_t>(room / std::max<int32_t>(limits.values[i], 1));
    limits.values[i] = static_cast<uint16_t>(std::min(limit, UINT16_MAX - 1));
  }
  return limits;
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
    __m256i halves = quarters;
    __m256i whole = quarters;
    __m256i bytes = quarters;
    for (int64_t i = 0; i < rows; ++i) {
      const __m256i low = load(a.row(i));
      const __m256i high = load(a.row(i) + kHalfLine);
      if (kHasZeroPoint) bytes = _mm256_max_epu8(bytes, _mm256_max_epu8(low, high));
      const __m256 first = quarter_squares<kHasZeroPoint>(low, zero_points);
      const __m256 second = quarter_squares<kHasZeroPoint>(high, zero_points);
      __m256i sums = _mm256_adds_epu16(_mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88)),
                                       _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xdd)));
      sums = _mm256_adds_epu16(sums, swap_32(sums));
      quarters = _mm256_max_epu16(quarters, sums);
      sums = _mm256_adds_epu16(sums, swap_halves(sums));
      halves = _mm256_max_epu16(halves, sums);
      whole = _mm256_max_epu16(whole, _mm256_adds_epu16(sums, swap_64(sums)));
    }
    if (kHasZeroPoint)
      bytes = largest_lanes(_mm256_srli_epi16(_mm256_max_epu8(bytes, bytes << 8), 8));
    quarters = _mm256_blend_epi32(quarters, halves, 1 << kHalf0 | 1 << kHalf1);
    quarters = _mm256_blend_epi32(quarters, whole, 1 << kWholeSpan);
    store(&measure, _mm256_blend_epi32(quarters, bytes, 1 << kLargestByte));
    a.data += kChainSpan;
  }
}

QUENCH_AVX2 void compare(const SpanMeasures* measures, int64_t tiles, int64_t stride,
                         std::span<const SpanMeasures> limits, uint32_t* excesses) {
  for (; tiles > 0; --tiles, measures += stride) {
    for (size_t span = 0; span < limits.size(); ++span) {
      const __m256i over = _mm256_subs_epu16(load(measures + span), load(&limits[span]));
      const auto bits = ~static_cast<uint32_t>(
          _mm256_movemask_epi8(_mm256_cmpeq_epi16(over, _mm256_setzero_si256())));
      *excesses++ = (bits & excess_of(kLargestByte)) != 0 ? UINT32_MAX : bits;
    }
  }
}

// For eight columns of one span.
QUENCH_AVX2 inline void start_columns(const std::byte* weights, __m256i factor, std::byte* starts) {
  __m256i sums[kStartsPerSpan] = {};
  QUENCH_UNROLL
  for (int step = 0; step < kChainSpan / 4; ++step) {
    __m256i& sum = sums[3 + step / 4];
    sum = _mm256_add_epi16(
        sum, _mm256_maddubs_epi16(_mm256_set1_epi8(1), load(weights + step * kLineBytes)));
    if (step % 4 == 3) sum = _mm256_mullo_epi16(sum, factor);
  }
  QUENCH_UNROLL
  for (int i = kStartsPerSpan - 1; i >= 0; --i) {
    if (i < 3) sums[i] = _mm256_add_epi16(sums[2 * i + 1], sums[2 * i + 2]);
    store(starts + i * kLineBytes, sums[i]);
  }
}

QUENCH_AVX2 void start_spans(const std::byte* weights, int64_t spans, int zero_point,
                             std::byte* starts) {
  const __m256i factor = _mm256_set1_epi16(static_cast<int16_t>(-zero_point));
  for (; spans > 0; --spans, weights += kSpanBytes, starts += kStartsPerSpan * kLineBytes) {
    start_columns(weights, factor, starts);
    start_columns(weights + kHalfLine, factor, starts + kHalfLine);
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

void find_excesses(const SpanMeasures* measures, int64_t tiles, int64_t stride,
                   std::span<const SpanMeasures> limits, uint32_t* excesses) {
  compare(measures, tiles, stride, limits, excesses);
}

void start_chains(const std::byte* weights, int64_t spans, int zero_point, int16_t* starts) {
  start_spans(weights, spans, zero_point, reinterpret_cast<std::byte*>(starts));
}

}  // namespace quench::cpu

#else
// No microkernel takes chains here, so nothing calls these.
namespace quench::cpu {
Tensor span_limits(const Tensor&, int) { return {}; }
void measure_spans(Rows, int64_t, int, std::span<SpanMeasures>) {}
void find_excesses(const SpanMeasures*, int64_t, int64_t, std::span<const SpanMeasures>,
                   uint32_t*) {}
void start_chains(const std::byte*, int64_t, int, int16_t*) {}
}  // namespace quench::cpu
#endif
