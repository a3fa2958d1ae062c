// clang-format off
#include "cpu/vector_ops.h"
#include "cpu/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_elementwise.cpp"
#include <hwy/foreach_target.h>
#include "cpu/vector_math.h"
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

VectorFunction cast_function(DType from) {
  if (from == DType::kI32) return cast_to_float<int32_t>;
  if (from == DType::kI8) return cast_to_float<int8_t>;
  return from == DType::kU8 ? cast_to_float<uint8_t> : nullptr;
}

template <bool kFromSums, bool kHasGain, int kAddends>
void affine(const Call& call) {
  constexpr int kGain = kFromSums ? 2 : 1;
  constexpr int kAddend = kGain + (kHasGain ? 1 : 0);
  for (int64_t i = 0; i < call.rows; ++i) {
    const auto* x = call.in[0].row<std::conditional_t<kFromSums, int32_t, float>>(i);
    const float scale = kFromSums ? *call.in[1].row<float>(i) : 1;
    const float* gain = call.in[kGain].row<float>(i);
    const float* first = call.in[kAddend].row<float>(i);
    const float* second = call.in[kAddend + 1].row<float>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      Floats value;
      if constexpr (kFromSums) {
        value = hn::Mul(hn::ConvertTo(kFloats, lanes.load(x)), splat(scale));
      } else {
        value = lanes.load(x);
      }
      if (kHasGain && kAddends > 0) value = hn::MulAdd(value, lanes.load(gain), lanes.load(first));
      if (kHasGain && kAddends == 0) value = hn::Mul(value, lanes.load(gain));
      if (!kHasGain && kAddends > 0) value = hn::Add(value, lanes.load(first));
      if (kAddends > 1) value = hn::Add(value, lanes.load(second));
      lanes.store(out, value);
    });
  }
}

template <bool kFromSums, bool kHasGain>
VectorFunction affine_with(int addends) {
  if (addends == 0) return affine<kFromSums, kHasGain, 0>;
  return addends == 1 ? affine<kFromSums, kHasGain, 1> : affine<kFromSums, kHasGain, 2>;
}

VectorFunction affine_function(const AffineForm& form) {
  if (form.from_sums)
    return (form.has_gain ? affine_with<true, true> : affine_with<true, false>)(form.addends);
  return (form.has_gain ? affine_with<false, true> : affine_with<false, false>)(form.addends);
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
  return {map_function,   cast_function,       affine_function,
          unary<gelu_of>, unary<gelu_tanh_of>, quantize};
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

ElementwiseOps elementwise_ops(Isa isa) { return QUENCH_FOR_ISA(isa, elementwise_table)(); }

}  // namespace quench::cpu
#endif
