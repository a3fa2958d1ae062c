// What depthwise convolutions and pools do with a run of channels at each tap.
#pragma once

#include "finish.cuh"
#include "sliding_parameters.cuh"
#include "windows.cuh"

namespace quench::cuda {

using Sum = Config::Sum;
using Start = Place<Config::kSpatial>;

constexpr int kRun = Config::kRun;

using Inputs = Run<Config::Element, kRun>;
using Weights = Run<Config::Weight, kRun>;

// The input that changes no result.
QUENCH_INLINE Sum neutral() {
  if constexpr (!Config::kTakesLargest) return Config::kZeroPoint;
  if constexpr (kSame<Config::Element, u8>) return 0;
  return kSame<Config::Element, i8> ? -128 : -infinity();
}

QUENCH_INLINE Sum first_sum() { return Config::kTakesLargest ? neutral() : 0; }

QUENCH_INLINE Sum combine(Sum a, Sum b) { return Config::kTakesLargest ? map_max(a, b) : a + b; }

QUENCH_INLINE Inputs load_inputs(Address x, i64 index, bool inside) {
  Inputs inputs = load_run<Config::Element, kRun>(x, index, inside);
  if constexpr (Config::kTakesLargest || Config::kZeroPoint != 0) {
    Sum values[kRun];
#pragma unroll
    for (Sum& value : values) value = neutral();
    if (!inside) inputs = Inputs::of(values);
  }
  return inputs;
}

QUENCH_INLINE Weights load_weights(const StridedMatrix& weights, int tap, int channel) {
  if constexpr (!Config::kWeighs) return {};
  return load_run<Config::Weight, kRun>(weights.address,
                                        tap * weights.row + channel * weights.column);
}

QUENCH_INLINE void fold(Sum (&sums)[kRun], const Inputs& inputs, const Weights& weights) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Sum term = inputs[i];
    if constexpr (Config::kZeroPoint != 0) term -= Config::kZeroPoint;
    if constexpr (Config::kWeighs) term *= weights[i];
    sums[i] = combine(sums[i], term);
  }
}

}  // namespace quench::cuda
