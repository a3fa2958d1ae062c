// clang-format off
#include "cpu/windows/winograd_transforms.h"
#include "cpu/tiles/tile_template.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/windows/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

using hn::Add;
using hn::Sub;

// factor * x + y
HWY_INLINE Floats add_scaled(float factor, Floats x, Floats y) {
  return hn::MulAdd(splat(factor), x, y);
}

// Along one axis. The points are 0, 1, -1 and infinity.
HWY_INLINE void inputs_2(const Floats* d, Floats* v) {
  v[0] = Sub(d[0], d[2]);
  v[1] = Add(d[1], d[2]);
  v[2] = Sub(d[2], d[1]);
  v[3] = Sub(d[1], d[3]);
}

HWY_INLINE void weights_2(const Floats* g, Floats* u) {
  const Floats ends = Add(g[0], g[2]);
  u[0] = g[0];
  u[1] = hn::Mul(Add(ends, g[1]), splat(0.5f));
  u[2] = hn::Mul(Sub(ends, g[1]), splat(0.5f));
  u[3] = g[2];
}

HWY_INLINE void outputs_2(const Floats* m, Floats* y) {
  y[0] = Add(Add(m[0], m[1]), m[2]);
  y[1] = Sub(Sub(m[1], m[2]), m[3]);
}

// The points are 0, 1, -1, 2, -2 and infinity.
HWY_INLINE void inputs_4(const Floats* d, Floats* v) {
  const Floats even_1 = add_scaled(-4, d[2], d[4]);
  const Floats odd_1 = add_scaled(-4, d[1], d[3]);
  const Floats even_2 = Sub(d[4], d[2]);
  const Floats odd_2 = Sub(d[3], d[1]);
  v[0] = add_scaled(4, Sub(d[0], d[2]), even_2);
  v[1] = Add(even_1, odd_1);
  v[2] = Sub(even_1, odd_1);
  v[3] = add_scaled(2, odd_2, even_2);
  v[4] = add_scaled(-2, odd_2, even_2);
  v[5] = add_scaled(-4, odd_2, Sub(d[5], d[3]));
}

HWY_INLINE void weights_4(const Floats* g, Floats* u) {
  const Floats ends_1 = Add(g[0], g[2]);
  const Floats ends_2 = add_scaled(4, g[2], g[0]);
  u[0] = hn::Mul(g[0], splat(1.0f / 4));
  u[1] = hn::Mul(Add(ends_1, g[1]), splat(-1.0f / 6));
  u[2] = hn::Mul(Sub(ends_1, g[1]), splat(-1.0f / 6));
  u[3] = hn::Mul(add_scaled(2, g[1], ends_2), splat(1.0f / 24));
  u[4] = hn::Mul(add_scaled(-2, g[1], ends_2), splat(1.0f / 24));
  u[5] = g[2];
}

HWY_INLINE void outputs_4(const Floats* m, Floats* y) {
  const Floats even_1 = Add(m[1], m[2]);
  const Floats odd_1 = Sub(m[1], m[2]);
  const Floats even_2 = Add(m[3], m[4]);
  const Floats odd_2 = Sub(m[3], m[4]);
  y[0] = Add(Add(m[0], even_1), even_2);
  y[1] = add_scaled(2, odd_2, odd_1);
  y[2] = add_scaled(4, even_2, even_1);
  y[3] = Add(add_scaled(8, odd_2, odd_1), m[5]);
}

// kLine along the lines, then down the columns.
template <int kFrom, int kTo, void (*kLine)(const Floats*, Floats*)>
bool transform(Square<const float> from, Square<float> to, int64_t channels) {
  constexpr bool kIsOfOutputs = kTo < kFrom;
  // Zero times a result is NaN unless that is finite.
  Floats checks[kTo];
  for (Floats& check : checks) check = splat(0);
  for (int64_t c = 0; c < channels; c += kLanes) {
    Floats lines[kFrom][kTo];
    Floats in[kFrom];
    const float* source = from.data + c;
    for (int y = 0; y < kFrom; ++y, source += from.line_step) {
      QUENCH_UNROLL
      for (int x = 0; x < kFrom; ++x) in[x] = hn::LoadU(kFloats, source + x * from.step);
      kLine(in, lines[y]);
    }
    float* target = to.data + c;
    for (int x = 0; x < kTo; ++x, target += to.step) {
      Floats out[kTo];
      QUENCH_UNROLL
      for (int y = 0; y < kFrom; ++y) in[y] = lines[y][x];
      kLine(in, out);
      QUENCH_UNROLL
      for (int y = 0; y < kTo; ++y) {
        hn::StoreU(out[y], kFloats, target + y * to.line_step);
        if (kIsOfOutputs) checks[y] = add_scaled(0, out[y], checks[y]);
      }
    }
  }
  for (int y = 1; y < kTo; ++y) checks[0] = Add(checks[0], checks[y]);
  return hn::AllFalse(kFloats, hn::IsNaN(checks[0]));
}

}  // namespace

WinogradTransforms winograd_table(int64_t m) {
  if (m == 2)
    return {transform<4, 4, inputs_2>, transform<3, 4, weights_2>, transform<4, 2, outputs_2>};
  return {transform<6, 6, inputs_4>, transform<3, 6, weights_4>, transform<6, 4, outputs_4>};
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

WinogradTransforms winograd_transforms(Isa isa, int64_t m) {
  return QUENCH_FOR_ISA(isa, winograd_table)(m);
}

}  // namespace quench::cpu
#endif
