// Applies a Finish to sums in registers. Included once for each of Highway's targets.
#if defined(QUENCH_FINISH_TILE_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUENCH_FINISH_TILE_H
#undef QUENCH_FINISH_TILE_H
#else
#define QUENCH_FINISH_TILE_H
#endif

#include "cpu/programs/vector_math.h"
#include "cpu/tiles/tile_template.h"
#include "cpu/windows/finish.h"

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {

// On these, a minimum or maximum with a NaN gives its second operand.
inline constexpr bool kKeepsSecondOperand = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

// For bounds that are not NaN.
HWY_INLINE Floats at_least(Floats low, Floats x) {
  return kKeepsSecondOperand ? hn::Max(low, x) : maximum(x, low);
}
HWY_INLINE Floats at_most(Floats high, Floats x) {
  return kKeepsSecondOperand ? hn::Min(high, x) : minimum(x, high);
}

template <Floats (*kLimit)(Floats, Floats), int kRows, int kVectors>
HWY_INLINE void limit(Floats (&tile)[kRows][kVectors], float bound) {
  const Floats bounds = splat(bound);
  QUENCH_UNROLL
  for (int i = 0; i < kRows; ++i) {
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; ++j) tile[i][j] = kLimit(bounds, tile[i][j]);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void fill(Floats (&tile)[kRows][kVectors], float value) {
  QUENCH_UNROLL
  for (int i = 0; i < kRows; ++i) {
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; ++j) tile[i][j] = splat(value);
  }
}

// The tile starts at that row, and at the column of `lanes`.
template <int kRows, int kVectors, class Lanes>
HWY_INLINE void finish_tile(Floats (&sums)[kRows][kVectors], const Finish& finish, int64_t row,
                            Lanes lanes) {
  for (int n = 0; n < finish.addend_count; ++n) {
    const float* addend = finish.addends[n].at(row, 0);
    const int64_t stride = finish.addends[n].stride;
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i, addend += stride) {
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j)
        sums[i][j] = hn::Add(sums[i][j], lanes.load(addend + j * kLanes));
    }
  }
  if (finish.has_low) limit<at_least>(sums, finish.low);
  if (finish.has_high) limit<at_most>(sums, finish.high);
  float* out = finish.out.at(row, 0);
  const int64_t stride = finish.out.stride;
  QUENCH_UNROLL
  for (int i = 0; i < kRows; ++i, out += stride) {
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; ++j) lanes.store(out + j * kLanes, sums[i][j]);
  }
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
