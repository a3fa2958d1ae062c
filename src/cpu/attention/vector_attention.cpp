// clang-format off
#include "cpu/attention/vector_attention.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/vector_attention.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

void score_keys(const float* query, const VectorList& keys, float* scores) {
  for (int64_t n = 0; n < keys.count; ++n) {
    const float* key = keys.vectors.row<float>(n);
    Floats total = splat(0);
    for_each_vector(keys.size, [&](auto lanes) HWY_ATTR {
      total = hn::MulAdd(lanes.load(query), lanes.load(key), total);
    });
    scores[n] = sum_of(total);
  }
}

template <int kCount>
HWY_INLINE void mix_some(const float* weights, Rows values, int64_t size, float* sums) {
  Floats factors[kCount];
  for (int n = 0; n < kCount; ++n) factors[n] = splat(weights[n]);
  for_each_vector(size, [&](auto lanes) HWY_ATTR {
    Floats total = lanes.load(sums);
    for (int n = 0; n < kCount; ++n) {
      total = hn::MulAdd(factors[n], lanes.load(values.row<float>(n)), total);
    }
    lanes.store(sums, total);
  });
}

void mix_values(const float* weights, const VectorList& values, float* sums) {
  constexpr int kAtOnce = 4;
  const Rows& all = values.vectors;
  int64_t n = 0;
  for (; n + kAtOnce <= values.count; n += kAtOnce) {
    mix_some<kAtOnce>(weights + n, {all.row(n), all.stride}, values.size, sums);
  }
  for (; n < values.count; ++n) mix_some<1>(weights + n, {all.row(n), 0}, values.size, sums);
}

}  // namespace

QueryOps query_table() { return {score_keys, mix_values}; }

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

QueryOps query_ops(Isa isa) { return QUENCH_FOR_ISA(isa, query_table)(); }

}  // namespace quench::cpu
#endif
