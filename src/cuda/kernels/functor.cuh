// What a generated functor is written in. cuda/functor.h describes it from the host's side.
#pragma once

#include "memory.cuh"

namespace quench::cuda {

enum class Span { kOne, kPerRow, kPerColumn, kPerElement, kPointer };

template <class Stored, Span kHow>
struct Array {
  using Element = Stored;
  static constexpr Span kSpan = kHow;
};

template <class Operand>
using ValueOf = Either<Operand::kSpan == Span::kPointer, typename Operand::Element*,
                       Wide<typename Operand::Element>>;

// The operands' values at one row and column.
template <class Operands>
struct Point {
  Wrapped<ValueOf, Operands> values;
  int row;
  int column;
  const long long* sizes;
};

template <int kIndex, class Operands>
QUENCH_INLINE auto get(const Point<Operands>& x) {
  return item<kIndex>(x.values);
}

// An operand that is the same all along a row.
template <class Operand>
QUENCH_INLINE ValueOf<Operand> load_for_row(Address operand, int row, bool wanted) {
  using Element = typename Operand::Element;
  if constexpr (Operand::kSpan == Span::kPointer) {
    return reinterpret_cast<Element*>(operand);
  } else {
    return load_one<Element>(operand, Operand::kSpan == Span::kPerRow ? row : 0, wanted);
  }
}

template <class Operand>
constexpr bool kVariesAlongRow =
    Operand::kSpan == Span::kPerColumn || Operand::kSpan == Span::kPerElement;

// ---- Functions for functors ----

// To about two units in the last place; results below 2^-126 become zero.
QUENCH_INLINE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Unlike fmaxf, these pass a NaN on.
QUENCH_INLINE float max_or_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
QUENCH_INLINE float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

QUENCH_INLINE float gelu(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }

QUENCH_INLINE float gelu_tanh(float x) {
  const float exponent = x * fmaf(x * x, -0.10294324f, -2.3022082f);
  return __fdividef(x, 1.0f + fast_exp2(exponent));
}

// Within 1e-4 of gelu for finite x, in six instructions: for results of 8 or 16 bits.
// gelu(x) = max(x, 0) - |x| * Phi(-|x|), and the cubic is a minimax fit for log2 Phi(-|x|).
QUENCH_INLINE float fast_gelu(float x) {
  const float size = fabsf(x);
  const float tail =
      fmaf(fmaf(fmaf(-0.027645585f, size, -0.4882218f), size, -1.1409366f), size, -1);
  return fmaf(-size, fast_exp2(tail), fmaxf(x, 0.0f));
}

}  // namespace quench::cuda
