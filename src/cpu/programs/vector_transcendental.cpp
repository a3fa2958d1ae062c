// Highway's functions hold on part of the floats. Lanes outside that take the C library's.
// clang-format off
#include "cpu/programs/vector_ops.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/programs/vector_transcendental.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

using Lanes = hn::Mask<FloatTag>;

constexpr float kLeastNormal = 0x1p-126f;
constexpr float kHuge = 0x1p60f;

HWY_INLINE Lanes within(Floats x, float low, float high) {
  return hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high)));
}

// Both the value and the lanes in which it holds.
struct Attempt {
  Floats value;
  Lanes holds;
};

template <ScalarOp kOp>
HWY_INLINE Attempt attempt(Floats x, Floats y) {
  using enum ScalarOp;
  if constexpr (kOp == kLog) return {hn::Log(kFloats, x), within(x, kLeastNormal, kHuge)};
  if constexpr (kOp == kLog1p) return {hn::Log1p(kFloats, x), within(x, 0, kHuge)};
  if constexpr (kOp == kExpm1) return {hn::Expm1(kFloats, x), within(x, -80, 80)};
  if constexpr (kOp == kSin) return {hn::Sin(kFloats, x), within(x, -39000, 39000)};
  if constexpr (kOp == kCos) return {hn::Cos(kFloats, x), within(x, -39000, 39000)};
  if constexpr (kOp == kAtan) return {hn::Atan(kFloats, x), within(x, -kHuge, kHuge)};
  if constexpr (kOp == kPower) {
    // The error grows with the logarithm; and whole powers must come out exact.
    const Floats logarithm = hn::Mul(hn::Log(kFloats, x), y);
    const Lanes is_mild = hn::And(within(x, kLeastNormal, kHuge), within(logarithm, -12, 12));
    return {exp_of_small(logarithm), hn::AndNot(hn::Eq(hn::Floor(y), y), is_mild)};
  }
}

HWY_NOINLINE Floats by_definition(ScalarOp op, Floats x, Floats y) {
  float lanes[3][kLanes];
  hn::StoreU(x, kFloats, lanes[0]);
  hn::StoreU(y, kFloats, lanes[1]);
  const void* operands[] = {lanes[0], lanes[1]};
  info(op).function(DType::kF32)(operands, lanes[2], kLanes);
  return hn::LoadU(kFloats, lanes[2]);
}

template <ScalarOp kOp>
void compute(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* first = call.in[0].row<float>(i);
    const float* last = call.in[kOp == ScalarOp::kPower ? 1 : 0].row<float>(i);
    float* out = call.out.row<float>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      const Floats x = lanes.only(lanes.load(first), 0.5f);
      const Floats y = lanes.only(lanes.load(last), 0.5f);
      const Attempt fast = attempt<kOp>(x, y);
      lanes.store(out, hn::AllTrue(kFloats, fast.holds)
                           ? fast.value
                           : hn::IfThenElse(fast.holds, fast.value, by_definition(kOp, x, y)));
    });
  }
}

}  // namespace

VectorFunction transcendental_function(ScalarOp op) {
  using enum ScalarOp;
  // clang-format off
  switch (op) {
    case kLog: return compute<kLog>;
    case kLog1p: return compute<kLog1p>;
    case kExpm1: return compute<kExpm1>;
    case kSin: return compute<kSin>;
    case kCos: return compute<kCos>;
    case kAtan: return compute<kAtan>;
    case kPower: return compute<kPower>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

VectorFunction transcendental(ScalarOp op, Isa isa) {
  return QUENCH_FOR_ISA(isa, transcendental_function)(op);
}

}  // namespace quench::cpu
#endif
