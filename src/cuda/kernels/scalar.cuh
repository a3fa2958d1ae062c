// The scalar ops, with the meaning that ir/scalar_op.cpp gives them, and faster forms of some.
// Arithmetic on narrow floats is done in f32, and booleans are `bool`.
#pragma once

#include "elements.cuh"

namespace quench::cuda {

template <class T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;
template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

// Integers wrap around rather than overflow.
template <class T>
using Wrapping = Either<kIsFloat<T>, T, Either<sizeof(T) == 8, u64, u32>>;

// The nearest value of a narrow float type.
template <class T>
QUENCH_INLINE float rounded(float x) {
  const float values[1] = {x};
  return Run<T, 1>::of(values)[0];
}

// A float out of an integer's range saturates, and NaN gives 0.
template <class To, class From>
QUENCH_INLINE To convert(From x) {
  constexpr bool kFromF32 = kSame<From, f32>;
  if constexpr (!kIsFloat<From> || kIsFloat<To> || kSame<To, bool>) {
    return static_cast<To>(x);
  } else if (x != x) {
    return 0;
  } else if constexpr (sizeof(To) < 4) {
    constexpr int kLowest = kIsSigned<To> ? -(1 << (8 * sizeof(To) - 1)) : 0;
    return min(max(convert<i32>(x), kLowest), kLowest + (1 << 8 * sizeof(To)) - 1);
  } else if constexpr (kSame<To, i32>) {
    return kFromF32 ? __float2int_rz(x) : __double2int_rz(x);
  } else if constexpr (kSame<To, u32>) {
    return kFromF32 ? __float2uint_rz(x) : __double2uint_rz(x);
  } else if constexpr (kSame<To, i64>) {
    return kFromF32 ? __float2ll_rz(x) : __double2ll_rz(x);
  } else {
    return kFromF32 ? __float2ull_rz(x) : __double2ull_rz(x);
  }
}

// To about two units in the last place; results below 2^-126 become zero.
QUENCH_INLINE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// To one unit in the last place, where neither `x` nor the result is subnormal.
QUENCH_INLINE float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// ---- map_NAME is the op of that name ----

// clang-format off
#define QUENCH_UNARY(name, value) template <class T> QUENCH_INLINE T map_##name(T a) { return value; }
#define QUENCH_BINARY(name, value) \
  template <class T> QUENCH_INLINE T map_##name(T a, T b) { return value; }
#define QUENCH_LIBRARY(name) QUENCH_UNARY(name, name(a))

QUENCH_UNARY(copy, a)
QUENCH_UNARY(negate, -Wrapping<T>(a))
QUENCH_UNARY(sigmoid, 1 / (1 + exp(-a)))
QUENCH_UNARY(round, rint(a))
QUENCH_UNARY(not, !a)
QUENCH_BINARY(add, Wrapping<T>(a) + Wrapping<T>(b))
QUENCH_BINARY(subtract, Wrapping<T>(a) - Wrapping<T>(b))
QUENCH_BINARY(multiply, Wrapping<T>(a) * Wrapping<T>(b))
QUENCH_BINARY(min, a < b || a != a ? a : b)
QUENCH_BINARY(max, a > b || a != a ? a : b)
QUENCH_BINARY(prelu, a > 0 || a == 0 ? a : map_multiply(a, b))
QUENCH_BINARY(and, a && b)
QUENCH_BINARY(or, a || b)
QUENCH_BINARY(bit_and, a & b)
QUENCH_BINARY(bit_or, a | b)
QUENCH_BINARY(bit_xor, a ^ b)
QUENCH_BINARY(shift_left, u64(b) < 8 * sizeof(T) ? Wrapping<T>(a) << b : 0)
QUENCH_BINARY(shift_right, u64(b) < 8 * sizeof(T) ? a >> b : kIsSigned<T> && i64(a) < 0 ? T(-1) : 0)
QUENCH_LIBRARY(sqrt)  QUENCH_LIBRARY(exp)   QUENCH_LIBRARY(expm1) QUENCH_LIBRARY(log)
QUENCH_LIBRARY(log1p) QUENCH_LIBRARY(erf)   QUENCH_LIBRARY(tanh)  QUENCH_LIBRARY(sin)
QUENCH_LIBRARY(cos)   QUENCH_LIBRARY(tan)   QUENCH_LIBRARY(asin)  QUENCH_LIBRARY(acos)
QUENCH_LIBRARY(atan)  QUENCH_LIBRARY(sinh)  QUENCH_LIBRARY(cosh)  QUENCH_LIBRARY(asinh)
QUENCH_LIBRARY(acosh) QUENCH_LIBRARY(atanh) QUENCH_LIBRARY(floor) QUENCH_LIBRARY(ceil)

#undef QUENCH_LIBRARY
#undef QUENCH_BINARY
#undef QUENCH_UNARY

template <class T> QUENCH_INLINE bool map_equal(T a, T b) { return a == b; }
template <class T> QUENCH_INLINE bool map_less(T a, T b) { return a < b; }
template <class T> QUENCH_INLINE bool map_less_equal(T a, T b) { return a <= b; }
template <class T> QUENCH_INLINE bool map_is_nan(T a) { return a != a; }
template <class T> QUENCH_INLINE T map_select(bool condition, T a, T b) { return condition ? a : b; }
// clang-format on

QUENCH_INLINE float map_min(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
QUENCH_INLINE float map_max(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// A division's slow path would be repeated for each of an epilogue's sums.
QUENCH_INLINE float map_sigmoid(float a) { return fast_reciprocal(1 + expf(-a)); }

template <class T>
QUENCH_INLINE T map_abs(T a) {
  if constexpr (kIsFloat<T>) {
    return fabs(a);
  } else {
    return kIsSigned<T> && i64(a) < 0 ? map_negate(a) : a;
  }
}

template <class T>
QUENCH_INLINE T map_divide(T a, T b) {
  if (!kIsFloat<T> && b == 0) return 0;
  return !kIsFloat<T> && kIsSigned<T> && b == T(-1) ? map_negate(a) : T(a / b);
}

template <class T>
QUENCH_INLINE T map_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
  }
}

template <class T>
QUENCH_INLINE T map_power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(base, exponent);
  } else {
    if (kIsSigned<T> && i64(exponent) < 0 && map_multiply(base, base) != 1) return 0;
    T product = 1;
    for (u64 rest = exponent; rest != 0; rest /= 2, base = map_multiply(base, base)) {
      if (rest % 2 == 1) product = map_multiply(product, base);
    }
    return product;
  }
}

QUENCH_INLINE f64 gelu(f64 x) { return 0.5 * x * erfc(-0.70710678118654752 * x); }

// x * Phi(x). The polynomial is a minimax fit for log2 Phi(-|x|), good to 6e-8 in the result. With
// erfcf, a TF32 product and its epilogue took three times as long as the product alone.
QUENCH_INLINE float gelu(float x) {
  constexpr float kTerms[] = {2.6932641e-5f,   -1.31163833e-4f, -2.58559157e-4f, 7.20541971e-3f,
                              -5.25809489e-2f, -0.459185392f,   -1.15110719f,    -1};
  float exponent = -1.73132628e-6f;
#pragma unroll
  for (const float term : kTerms) exponent = fmaf(exponent, fabsf(x), term);
  const float tail = fast_exp2(exponent);
  return x * (x > 0 ? 1 - tail : tail);
}

template <class T>
QUENCH_INLINE T gelu_tanh(T x) {
  return x * map_sigmoid(x * (T(1.5957691216057308) + T(0.071354816272600250) * x * x));
}

// a / b for a `b` whose reciprocal is a normal float. Where `b` stays the same, it takes five
// instructions. The correction is NaN for an infinite quotient, and would lose the sign of a zero.
QUENCH_INLINE float divide_by_normal(float a, float b) {
  const float reciprocal = 1 / b;
  const float estimate = a * reciprocal;
  const float corrected = fmaf(fmaf(-estimate, b, a), reciprocal, estimate);
  return fabsf(corrected) > 0 ? corrected : estimate;
}

// Of a row whose largest magnitude is `top`, as ir/ops.h defines it.
QUENCH_INLINE float row_scale(float top, float limit, float smallest) {
  return map_max(divide_by_normal(top, limit), top * 0 + smallest);
}

// ---- For results that are rounded to 16 bits or fewer ----

QUENCH_INLINE float fast_exp(float x) { return fast_exp2(1.44269504f * x); }
QUENCH_INLINE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }
QUENCH_INLINE float fast_divide_by_normal(float a, float b) { return a * fast_reciprocal(b); }

// Exact below 2^22, and at four times the rate of rintf.
QUENCH_INLINE float fast_round(float x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

QUENCH_INLINE float fast_gelu_tanh(float x) {
  return x * fast_reciprocal(1 + fast_exp2(x * fmaf(x * x, -0.10294324f, -2.3022082f)));
}

// Within 1e-4 of gelu for finite x, in six instructions.
// gelu(x) = max(x, 0) - |x| * Phi(-|x|), and the cubic is a minimax fit for log2 Phi(-|x|).
QUENCH_INLINE float fast_gelu(float x) {
  const float size = fabsf(x);
  const float tail =
      fmaf(fmaf(fmaf(-0.027645585f, size, -0.4882218f), size, -1.1409366f), size, -1);
  return fmaf(-size, fast_exp2(tail), fmaxf(x, 0.0f));
}

}  // namespace quench::cuda
