// Dequantizes 4-bit weights to [columns, depth] of Config::Left, at the functor's first output.
// A warp takes one block of a panel.
#pragma once

#include "nibbles.cuh"

namespace quench::cuda {

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    unpack_nibbles(const __grid_constant__ NibbleProductParameters parameters) {
  constexpr int kAll = ceil_div(Config::kDepth, kNibbleBlock);
  constexpr int kPiece = Config::kDepth % 8 == 0 ? 8 : 1;
  const i64 warp = i64{blockIdx.x} * (Config::kThreads / 32) + threadIdx.x / 32;
  const i64 panel = warp / kAll;
  const int block = warp % kAll;
  let_next_kernel_start();
  Nibbles weights;
  weights.load(parameters, panel, panel * 16 < parameters.product.columns ? block : kAll);
  await_earlier_kernels();
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const i64 column = panel * 16 + Nibbles::column() + side;
#pragma unroll
    for (int first = 0; first < 8; first += kPiece) {
      float values[kPiece];
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        const u32 nibble = weights.words[side] >> 4 * (first + i) & 15;
        values[i] = (__uint_as_float(0x4b000000U + nibble) -
                     __uint_as_float(0x4b000000U + weights.zero_point(side))) *
                    weights.scales[side];
      }
      const int k = block * kNibbleBlock + Nibbles::row() + first;
      store_run(parameters.product.functor.outputs[0], column * Config::kDepth + k,
                Run<Config::Left, kPiece>::of(values),
                column < parameters.product.columns && k < Config::kDepth);
    }
  }
}

}  // namespace quench::cuda
