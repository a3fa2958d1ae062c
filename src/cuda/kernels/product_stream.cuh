// A few rows times constant weights of 8 or 16 bits. Bytes that meet 16-bit floats are widened in
// registers.
#pragma once

#include "few_rows.cuh"

namespace quench::cuda {

using Element = Config::Left;
using Weight = Config::Right;
using Sum = Config::Sum;

// The terms that a lane takes in one step.
constexpr int kRun = 16 / sizeof(Weight);
constexpr int kStride = 4 * kRun * kWarps;
// The steps that a warp has in flight.
constexpr int kAhead = Config::kAhead;

constexpr bool kWidensWeights = sizeof(Weight) < sizeof(Element) || kWidened<Weight>;
// Without the instruction, FP8 is widened to 1/256 of its value.
constexpr int kFp8Factor = kArchitecture < 89 ? 256 : 1;

// Bytes 2 * half and 2 * half + 1 of `word`, as two 16-bit floats.
template <class Byte>
QUENCH_INLINE u32 widen_pair(u32 word, int half) {
  if constexpr (kSame<Byte, e4m3> && kFp8Factor == 1) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> 16 * half)));
    return pair;
  } else if constexpr (kSame<Byte, e4m3>) {
    return e4m3_as_small_f16(__byte_perm(word, 0, 0x1404 + 0x2020 * half));
  } else if constexpr (kSame<Element, f16>) {
    u32 pair = __byte_perm(word ^ 0x80808080U, 0x64, 0x4140 + 0x0202 * half);
    asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480U));
    return pair;
  } else {
    return __byte_perm(__float_as_uint(byte_as_float(word, 2 * half)),
                       __float_as_uint(byte_as_float(word, 2 * half + 1)), 0x7632);
  }
}

// For columns lane / 4 and lane / 4 + 8.
using Weights = Run<Weight, kRun>[2];
using Activations = Run<Element, kRun>[kBlocks];

QUENCH_INLINE void multiply(Sum (&sums)[kBlocks][4], const Weights& weights,
                            const Activations& activations) {
  constexpr bool kWidensBoth = kWidensWeights && sizeof(Element) == 1;
  using Multiplied =
      Either<kWidensBoth, f16, Either<kSame<Element, u8>, SignedByUnsigned, Element>>;
#pragma unroll
  for (int part = 0; part < (kWidensWeights ? 4 : 2); ++part) {
    u32 left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kWidensWeights) {
        left[i] = widen_pair<Weight>(weights[i % 2].words[part], i / 2);
      } else {
        left[i] = weights[i % 2].words[2 * part + i / 2];
      }
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const u32* words = activations[block].words;
      if constexpr (kWidensBoth) {
        multiply_fragments<Multiplied>(sums[block], left, widen_pair<Element>(words[part], 0),
                                       widen_pair<Element>(words[part], 1));
      } else {
        multiply_fragments<Multiplied>(sums[block], left, words[2 * part], words[2 * part + 1]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    product_stream(const __grid_constant__ PlainProductParameters parameters) {
  FewRows tile(parameters);
  const int own_k = (threadIdx.x / 32 * 4 + lane_index() % 4) * kRun;
  Weights weights[kAhead];
  const auto fetch_weights = [&](int i, int start) QUENCH_LAMBDA {
    const int k = start + i * kStride + own_k;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = tile.first_column + 8 * half + lane_index() / 4;
      weights[i][half] =
          load_run<Weight, kRun>(parameters.b.address, column * parameters.b.line + k,
                                 column < parameters.columns && k < parameters.depth);
    }
  };
  let_next_kernel_start();
#pragma unroll
  for (int i = 0; i < kAhead; ++i) fetch_weights(i, 0);
  tile.begin();

  Sum sums[kBlocks][4] = {};
#pragma unroll 1
  for (int start = 0; start < parameters.depth; start += kAhead * kStride) {
    Activations activations[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) tile.load(activations[i], start + i * kStride + own_k);
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (start + i * kStride < parameters.depth) multiply(sums, weights[i], activations[i]);
      fetch_weights(i, start + kAhead * kStride);
    }
  }
  constexpr int kFactor = (kSame<Weight, e4m3> ? kFp8Factor : 1) *  //
                          (kSame<Element, e4m3> ? kFp8Factor : 1);
  tile.finish(sums, make_int2(lane_index() / 4, lane_index() / 4 + 8), Sum{kFactor});
}

}  // namespace quench::cuda
