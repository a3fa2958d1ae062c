// Loops and functions on Highway vectors. Included once for each target.
#if defined(QUENCH_VECTOR_MATH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUENCH_VECTOR_MATH_H
#undef QUENCH_VECTOR_MATH_H
#else
#define QUENCH_VECTOR_MATH_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
template <class T>
using TagOf = hn::Rebind<T, FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Floats x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }
// Highway's emulated vectors start their maximum at the lowest finite float.
HWY_INLINE float max_of(Floats x) {
  if (hn::AllTrue(kFloats, hn::Eq(x, splat(-INFINITY)))) return -INFINITY;
  return hn::GetLane(hn::MaxOfLanes(kFloats, x));
}

// Rounds towards zero, for values that an i32 holds. Highway's conversion also pays for the others.
HWY_INLINE hn::Vec<TagOf<int32_t>> whole_numbers(Floats x) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_cvttps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX3
  return {_mm512_maskz_cvttps_epi32(0xffff, x.raw)};
#elif HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR
  // In C++, converting NaN is undefined.
  return hn::ConvertTo(TagOf<int32_t>(), hn::IfThenZeroElse(hn::IsNaN(x), x));
#else
  return hn::ConvertTo(TagOf<int32_t>(), x);
#endif
}

// The bits of a bf16 are the low half of an i32.
HWY_INLINE Floats widen_bf16(hn::Vec<TagOf<int32_t>> bits) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(bits));
}

HWY_INLINE hn::Vec<TagOf<int32_t>> narrow_to_bf16(Floats x) {
  const TagOf<int32_t> integers;
  const auto bits = hn::BitCast(integers, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(integers, 1));
  const auto rounded = hn::IfThenElse(hn::RebindMask(integers, hn::IsNaN(x)),
                                      hn::Or(bits, hn::Set(integers, 0x400000)),
                                      hn::Add(hn::Add(bits, hn::Set(integers, 0x7fff)), odd));
  return hn::And(hn::ShiftRight<16>(rounded), hn::Set(integers, 0xffff));
}

// A vector's place in a row.
struct WholeLanes {
  int64_t first;

  template <class T>
  HWY_INLINE auto load(const T* row) const {
    return hn::LoadU(TagOf<T>(), row + first);
  }
  template <class T, class Vector>
  HWY_INLINE void store(T* row, Vector value) const {
    hn::StoreU(value, TagOf<T>(), row + first);
  }
  // `x` in the lanes that the row has, and `fill` in the others.
  HWY_INLINE static Floats only(Floats x, float /*fill*/) { return x; }
};

// The same for the end of a row, beyond which no memory is touched.
struct LastLanes {
  int64_t first;
  int64_t count;

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // On these, a masked float never faults.
  HWY_INLINE Floats load(const float* row) const {
    return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, row + first);
  }
  // A masked store takes some 40 cycles on Zen.
  HWY_INLINE void store(float* row, Floats value) const {
    store_parts(row + first, value, kFloats);
  }
  template <class Vector, class Tag>
  HWY_INLINE void store_parts(float* to, Vector value, Tag /*whole*/) const {
    constexpr hn::Half<Tag> kHalf;
    constexpr int64_t kCount = hn::MaxLanes(kHalf);
    auto rest = hn::LowerHalf(kHalf, value);
    if ((count & kCount) != 0) {
      hn::StoreU(rest, kHalf, to);
      rest = hn::UpperHalf(kHalf, value);
    }
    if constexpr (kCount > 1) store_parts(to + (count & kCount), rest, kHalf);
  }
#endif

  template <class T>
  HWY_INLINE auto load(const T* row) const {
    T lanes[kLanes] = {};
    std::memcpy(lanes, row + first, count * sizeof(T));
    return hn::LoadU(TagOf<T>(), lanes);
  }
  template <class T, class Vector>
  HWY_INLINE void store(T* row, Vector value) const {
    T lanes[kLanes];
    hn::StoreU(value, TagOf<T>(), lanes);
    std::memcpy(row + first, lanes, count * sizeof(T));
  }
  HWY_INLINE Floats only(Floats x, float fill) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), x, splat(fill));
  }
};

template <class Body>
HWY_INLINE void for_each_vector(int64_t columns, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= columns; first += kLanes) body(WholeLanes{first});
  if (first < columns) body(LastLanes{first, columns - first});
}

// total = step(total, lanes) along a row, in four interleaved totals so that none waits for the
// last.
template <class Step, class Combine>
HWY_INLINE Floats fold_vectors(int64_t columns, float start, const Step& step,
                               const Combine& combine) {
  Floats a = splat(start);
  Floats b = a;
  Floats c = a;
  Floats d = a;
  int64_t first = 0;
  for (; first + 4 * kLanes <= columns; first += 4 * kLanes) {
    a = step(a, WholeLanes{first});
    b = step(b, WholeLanes{first + kLanes});
    c = step(c, WholeLanes{first + 2 * kLanes});
    d = step(d, WholeLanes{first + 3 * kLanes});
  }
  for (; first + kLanes <= columns; first += kLanes) a = step(a, WholeLanes{first});
  if (first < columns) b = step(b, LastLanes{first, columns - first});
  return combine(combine(a, b), combine(c, d));
}

// Coefficients from the constant term up.
template <class... Higher>
HWY_INLINE Floats polynomial(Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
  }
}

// Both keep a NaN from either side, as the scalar ops do.
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

// Adding this rounds to a whole number, and leaves it in the low bits with a float's exponent bias.
inline constexpr float kExponentShift = 0x1.8p23f + 127;

HWY_INLINE Floats power_of_two(Floats shifted) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(TagOf<uint32_t>(), shifted)));
}

// The polynomials below are minimax fits, each within 2e-7.

// For x from -126 to 127.
HWY_INLINE Floats exp2_of(Floats x) {
  const Floats shifted = hn::Add(x, splat(kExponentShift));
  const Floats rest = hn::Sub(x, hn::Sub(shifted, splat(kExponentShift)));
  return hn::Mul(power_of_two(shifted), polynomial(rest, 1.0f, 0.693146978f, 0.24022242f,
                                                   0.0555073376f, 0.00967151798f, 0.00132647423f));
}

// For x up to 88, and NaN. What would be subnormal is zero.
HWY_INLINE Floats exp_of_small(Floats x) {
  const Floats shifted = hn::MulAdd(x, splat(1.44269504f), splat(kExponentShift));
  const Floats whole = hn::Sub(shifted, splat(kExponentShift));
  // ln 2 in two parts, the first so short that its product is exact.
  const Floats rest =
      hn::MulAdd(whole, splat(2.12194440e-4f), hn::NegMulAdd(whole, splat(0.693359375f), x));
  const Floats curve = polynomial(rest, 1.0f, 0.999999707f, 0.499991491f, 0.166676365f,
                                  0.0418979875f, 0.00829031765f);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.0f)), hn::Mul(curve, power_of_two(shifted)));
}

// Squaring reaches both infinity and the subnormals.
HWY_INLINE Floats exp_of(Floats x) {
  const Floats root = exp_of_small(minimum(hn::Mul(x, splat(0.5f)), splat(88.0f)));
  return hn::Mul(root, root);
}

HWY_INLINE Floats sigmoid_of(Floats x) {
  const Floats small = exp_of_small(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(small, splat(1)));
}

HWY_INLINE Floats tanh_of(Floats x) {
  const Floats small = exp_of_small(hn::Mul(hn::Abs(x), splat(-2)));
  const Floats far = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  const Floats near = polynomial(hn::Mul(x, x), 1.0f, -0.333332993f, 0.133319581f, -0.0537866728f,
                                 0.020805344f, -0.00590581661f);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.6f)), hn::Mul(x, near), hn::CopySign(far, x));
}

HWY_INLINE Floats erf_of(Floats x) {
  const Floats size = minimum(hn::Abs(x), splat(4));
  const Floats log_erfc =
      polynomial(size, -0.000820033755f, -1.62467736f, -0.922990901f, -0.146652873f, 0.0304685312f,
                 -0.00398475873f, 0.000240677505f);
  const Floats near = polynomial(hn::Mul(x, x), 1.12837917f, -0.376126271f, 0.112836002f,
                                 -0.0268544437f, 0.00518953359f, -0.000802082468f, 7.88906025e-05f);
  return hn::IfThenElse(hn::Lt(size, splat(1)), hn::Mul(x, near),
                        hn::CopySign(hn::Sub(splat(1), exp2_of(log_erfc)), x));
}

// max(x, 0) - |x| P(Z < -|x|), with the logarithm of that probability as a polynomial.
HWY_INLINE Floats gelu_of(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(9));
  const Floats log_tail = polynomial(size, -1.0f, -1.15115424f, -0.458876181f, -0.0533125678f,
                                     0.00803906942f, -0.000762809635f, 3.30426977e-05f);
  return hn::NegMulAdd(size, exp2_of(log_tail), hn::IfThenZeroElse(hn::Lt(x, splat(0)), x));
}

// (1 + tanh u) / 2 is sigmoid 2u.
HWY_INLINE Floats gelu_tanh_of(Floats x) {
  return hn::Mul(x, sigmoid_of(hn::Mul(x, polynomial(hn::Mul(x, x), 1.59576912f, 0.0713548163f))));
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
