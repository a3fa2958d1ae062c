// A few rows of 16-bit floats times constant 8-bit weights, which are widened in registers.
//
// A block takes 16 columns, and its warps share out the depth in steps of 64. The weights are the
// tensor cores' left operand, so that 8 rows fill the right one. A lane reads 16 neighbouring terms
// of both straight from global memory: any order of depth will do if both sides keep it.
#pragma once

#include "finish.cuh"
#include "mma.cuh"

namespace quench::cuda {

using Element = Config::Left;
using Weight = Config::Right;

constexpr int kWarps = Config::kThreads / 32;
constexpr int kBlocks = Config::kRows / 8;
// The steps that a warp has in flight.
constexpr int kAhead = kWarps * kBlocks > 16 ? 2 : 4;
constexpr int kStride = 64 * kWarps;

// Bytes 2 * half and 2 * half + 1 of `word`, as two Elements. FP8 comes out as 1/256 of its value.
QUENCH_INLINE u32 widen_pair(u32 word, int half) {
  if constexpr (kSame<Weight, e4m3>) {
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
using Weights = Run<Weight, 16>[2];
// For row lane / 4 of each block of 8.
using Activations = Run<Element, 16>[kBlocks];

template <class T, int kLines>
QUENCH_INLINE void load_lines(Run<T, 16> (&runs)[kLines], const StridedMatrices& matrices,
                              int first, int end, int k, int depth) {
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    const int line = first + 8 * i + lane_index() / 4;
    runs[i] = load_run<T, 16>(matrices.address, line * matrices.line + k, line < end && k < depth);
  }
}

QUENCH_INLINE void multiply(float (&sums)[kBlocks][4], const Weights& weights,
                            const Activations& activations) {
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    u32 wide[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) wide[i] = widen_pair(weights[i % 2].words[word], i / 2);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const u32* terms = &activations[block].words[2 * word];
      multiply_fragments<Element>(sums[block], wide, terms[0], terms[1]);
    }
  }
}

// Leaves thread i with the total for row i / 16 and column i % 16.
QUENCH_INLINE float add_up(const float (&sums)[kBlocks][4]) {
  __shared__ float totals[kWarps][Config::kRows][16];
#pragma unroll
  for (int i = 0; i < 4 * kBlocks; ++i) {
    const int row = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
    totals[threadIdx.x / 32][row][lane_index() / 4 + i % 4 / 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();
  float total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    total += totals[warp][threadIdx.x / 16 % Config::kRows][threadIdx.x % 16];
  }
  return kSame<Weight, e4m3> ? 256 * total : total;
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    product_bytes(const __grid_constant__ PlainProductParameters parameters) {
  const u32 down = ceil_div(parameters.rows, Config::kRows);
  const int first_row = blockIdx.x % down * Config::kRows;
  const int first_column = blockIdx.x / down * 16;
  const int own_k = threadIdx.x / 32 * 64 + lane_index() % 4 * 16;
  Weights weights[kAhead];
  const auto fetch_weights = [&](int i, int start) QUENCH_LAMBDA {
    load_lines(weights[i], parameters.b, first_column, parameters.columns,
               start + i * kStride + own_k, parameters.depth);
  };
  let_next_kernel_start();
#pragma unroll
  for (int i = 0; i < kAhead; ++i) fetch_weights(i, 0);
  await_earlier_kernels();

  const int row = first_row + threadIdx.x / 16;
  const int column = first_column + threadIdx.x % 16;
  Finisher<Functor, 1> finisher;
  finisher.begin(
      parameters.functor, row, column, parameters.columns,
      threadIdx.x < 16 * Config::kRows && row < parameters.rows && column < parameters.columns);
  float sums[kBlocks][4] = {};
#pragma unroll 1
  for (int start = 0; start < parameters.depth; start += kAhead * kStride) {
    Activations activations[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      load_lines(activations[i], parameters.a, first_row, parameters.rows,
                 start + i * kStride + own_k, parameters.depth);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (start + i * kStride < parameters.depth) multiply(sums, weights[i], activations[i]);
      fetch_weights(i, start + kAhead * kStride);
    }
  }
  const float total[1] = {add_up(sums)};
  finisher.finish(parameters.functor, total);
}

}  // namespace quench::cuda
