#include <algorithm>
#include <utility>

// clang-format off
#include "cpu/programs/vector_ops.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/programs/vector_elementwise.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

template <Floats (*kFunction)(Floats)>
void unary(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns,
                    [=](auto lanes) HWY_ATTR { lanes.store(out, kFunction(lanes.load(x))); });
  }
}

template <Floats (*kFunction)(Floats, Floats)>
void binary(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    const float* y = call.in[1].row<float>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      lanes.store(out, kFunction(lanes.load(x), lanes.load(y)));
    });
  }
}

HWY_INLINE Floats add(Floats a, Floats b) { return hn::Add(a, b); }
HWY_INLINE Floats subtract(Floats a, Floats b) { return hn::Sub(a, b); }
HWY_INLINE Floats multiply(Floats a, Floats b) { return hn::Mul(a, b); }
HWY_INLINE Floats divide(Floats a, Floats b) { return hn::Div(a, b); }
HWY_INLINE Floats negate(Floats x) { return hn::Neg(x); }
HWY_INLINE Floats abs_of(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats sqrt_of(Floats x) { return hn::Sqrt(x); }

HWY_INLINE Floats floor_of(Floats x) { return hn::Floor(x); }
HWY_INLINE Floats ceil_of(Floats x) { return hn::Ceil(x); }
HWY_INLINE Floats round_of(Floats x) { return hn::Round(x); }
HWY_INLINE Floats swish_of(Floats x) { return hn::Mul(x, sigmoid_of(x)); }
HWY_INLINE Floats prelu(Floats x, Floats slope) {
  return hn::IfThenElse(hn::Ge(x, splat(0)), x, hn::Mul(x, slope));
}

template <ScalarOp kOp>
void compare(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    const float* y = call.in[kOp == ScalarOp::kIsNan ? 0 : 1].row<float>(i);
    auto* out = call.out.row<uint8_t>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      const Floats a = lanes.load(x);
      const Floats b = lanes.load(y);
      const auto holds = kOp == ScalarOp::kEqual       ? hn::Eq(a, b)
                         : kOp == ScalarOp::kLess      ? hn::Lt(a, b)
                         : kOp == ScalarOp::kLessEqual ? hn::Le(a, b)
                                                       : hn::IsNaN(a);
      const auto bits = hn::BitCast(TagOf<uint32_t>(), hn::VecFromMask(kFloats, holds));
      lanes.store(out, hn::U8FromU32(hn::ShiftRight<31>(bits)));
    });
  }
}

template <class Lanes>
HWY_INLINE auto load_truths(const Lanes& lanes, const uint8_t* row) {
  const TagOf<int32_t> integers;
  return hn::RebindMask(kFloats,
                        hn::Gt(hn::PromoteTo(integers, lanes.load(row)), hn::Zero(integers)));
}

void select(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const auto* condition = call.in[0].row<uint8_t>(i);
    const float* chosen = call.in[1].row<float>(i);
    const float* other = call.in[2].row<float>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      lanes.store(out, hn::IfThenElse(load_truths(lanes, condition), lanes.load(chosen),
                                      lanes.load(other)));
    });
  }
}

VectorFunction map_function(ScalarOp op) {
  using enum ScalarOp;
  // clang-format off
  switch (op) {
    case kAdd: return binary<add>;
    case kSubtract: return binary<subtract>;
    case kMultiply: return binary<multiply>;
    case kDivide: return binary<divide>;
    case kMin: return binary<minimum>;
    case kMax: return binary<maximum>;
    case kNegate: return unary<negate>;
    case kAbs: return unary<abs_of>;
    case kSqrt: return unary<sqrt_of>;
    case kExp: return unary<exp_of>;
    case kErf: return unary<erf_of>;
    case kTanh: return unary<tanh_of>;
    case kSigmoid: return unary<sigmoid_of>;
    case kPrelu: return binary<prelu>;
    case kFloor: return unary<floor_of>;
    case kCeil: return unary<ceil_of>;
    case kRound: return unary<round_of>;
    case kEqual: return compare<kEqual>;
    case kLess: return compare<kLess>;
    case kLessEqual: return compare<kLessEqual>;
    case kIsNan: return compare<kIsNan>;
    case kSelect: return select;
    default: return nullptr;
  }
  // clang-format on
}

template <class T>
void cast_to_float(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const T* x = call.in[0].row<T>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      if constexpr (sizeof(T) == sizeof(float)) {
        lanes.store(out, hn::ConvertTo(kFloats, lanes.load(x)));
      } else {
        lanes.store(out, hn::ConvertTo(kFloats, hn::PromoteTo(TagOf<int32_t>(), lanes.load(x))));
      }
    });
  }
}

void cast_truths(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const auto* x = call.in[0].row<uint8_t>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      lanes.store(out, hn::IfThenElseZero(load_truths(lanes, x), splat(1)));
    });
  }
}

// Saturates, and gives 0 for NaN.
template <class T>
void cast_to_byte(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    T* out = call.out.row<T>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      const Floats value = lanes.load(x);
      const Floats bounded =
          hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(value), value), splat(-256), splat(256));
      lanes.store(out, hn::DemoteTo(TagOf<T>(), hn::ConvertTo(TagOf<int32_t>(), bounded)));
    });
  }
}

VectorFunction cast_function(DType from, DType to) {
  if (from == DType::kF32 && to == DType::kI8) return cast_to_byte<int8_t>;
  if (from == DType::kF32 && to == DType::kU8) return cast_to_byte<uint8_t>;
  if (to != DType::kF32) return nullptr;
  if (from == DType::kBool) return cast_truths;
  if (from == DType::kI32) return cast_to_float<int32_t>;
  if (from == DType::kI8) return cast_to_float<int8_t>;
  return from == DType::kU8 ? cast_to_float<uint8_t> : nullptr;
}

// These keep a NaN in `x`, and on x86 take one instruction for it.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_INLINE Floats at_least(Floats x, Floats low) { return hn::Max(low, x); }
HWY_INLINE Floats at_most(Floats x, Floats high) { return hn::Min(high, x); }
#else
HWY_INLINE Floats at_least(Floats x, Floats low) { return maximum(x, low); }
HWY_INLINE Floats at_most(Floats x, Floats high) { return minimum(x, high); }
#endif

// The call is copied, so that no store can seem to change it.
// kSums is 0 for floats, 1 for sums, and 2 for sums with an excess.
template <int kSums, bool kHasGain, int kAddends, int kBounds, bool kGates = false>
void affine(const Call& given) {
  constexpr bool kFromSums = kSums > 0;
  constexpr int kGain = kFromSums ? 2 * kSums : 1;
  constexpr int kAddend = kGain + (kHasGain ? 1 : 0);
  const Call call = given;
  const float low = kBounds > 0 ? *call.in[kAddend + kAddends].row<float>(0) : 0;
  const float high = kBounds > 1 ? *call.in[kAddend + kAddends + 1].row<float>(0) : 0;
  const bool is_all_nan = std::isnan(low) || std::isnan(high);
  for (int64_t i = 0; i < call.rows; ++i) {
    const auto* x = call.in[0].row<std::conditional_t<kFromSums, int32_t, float>>(i);
    const float scale = kFromSums ? *call.in[1].row<float>(i) : 1;
    const float excess = kSums > 1 ? *call.in[2].row<float>(i) : 0;
    const float* totals = call.in[3].row<float>(i);
    const float* gain = call.in[kGain].row<float>(i);
    const float* first = call.in[kAddend].row<float>(i);
    const float* second = call.in[kAddend + 1].row<float>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      Floats value;
      if constexpr (kFromSums) {
        value = hn::ConvertTo(kFloats, lanes.load(x));
        if (kSums > 1) value = hn::NegMulAdd(splat(excess), lanes.load(totals), value);
        value = hn::Mul(value, splat(scale));
      } else {
        value = lanes.load(x);
      }
      const Floats original = value;
      if (kHasGain && kAddends > 0) value = hn::MulAdd(value, lanes.load(gain), lanes.load(first));
      if (kHasGain && kAddends == 0) value = hn::Mul(value, lanes.load(gain));
      if (!kHasGain && kAddends > 0) value = hn::Add(value, lanes.load(first));
      if (kAddends > 1) value = hn::Add(value, lanes.load(second));
      if (kBounds > 0) value = at_least(value, splat(low));
      if (kBounds > 1) value = at_most(value, splat(high));
      lanes.store(out, kGates ? hn::Mul(value, original) : value);
    });
  }
  for (int64_t i = 0; is_all_nan && i < call.rows; ++i)
    std::fill_n(call.out.row<float>(i), call.columns, NAN);
}

VectorFunction affine_function(const AffineForm& form) {
  if (form.gates) return form.has_gain ? affine<0, true, 1, 2, true> : affine<0, false, 1, 2, true>;
  static constexpr auto kForms = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<VectorFunction, sizeof...(kIndex)>{
        affine<kIndex / 18, kIndex / 9 % 2 == 1, kIndex / 3 % 3, kIndex % 3>...};
  }(std::make_integer_sequence<int, 54>());
  return kForms[(form.has_excess  ? 36
                 : form.from_sums ? 18
                                  : 0) +
                (form.has_gain ? 9 : 0) + form.addends * 3 + form.bounds];
}

void quantize(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    const float inverse = 1 / *call.in[1].row<float>(i);
    const int32_t zero_point = *call.in[2].row<uint8_t>(i);
    auto* out = call.out.row<uint8_t>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      const Floats scaled =
          hn::Clamp(hn::Mul(lanes.load(x), splat(inverse)), splat(-256), splat(256));
      const auto shifted = hn::Add(hn::NearestInt(scaled), hn::Set(TagOf<int32_t>(), zero_point));
      lanes.store(out, hn::DemoteTo(TagOf<uint8_t>(), shifted));
    });
  }
}

}  // namespace

ElementwiseOps elementwise_table() {
  return {map_function,        cast_function,   affine_function, unary<gelu_of>,
          unary<gelu_tanh_of>, unary<swish_of>, quantize};
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

ElementwiseOps elementwise_ops(Isa isa) { return QUENCH_FOR_ISA(isa, elementwise_table)(); }

}  // namespace quench::cpu
#endif
