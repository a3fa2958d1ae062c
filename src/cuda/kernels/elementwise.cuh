// Runs an epilogue that has no sums. Each thread takes Config::kItems runs of Config::kRun columns.
//
// Neighbouring threads go along a row. Where an operand is transposed, they first go down
// Config::kDown rows, so that a warp both reads and writes whole sectors.
#pragma once

#include "finish.cuh"

namespace quench::cuda {

using Index = Config::Index;

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    elementwise(const __grid_constant__ RowsParameters parameters) {
  const Index columns = Config::kColumns > 0 ? Config::kColumns : parameters.columns;
  const Index runs = columns / Config::kRun;
  const Index block = in_order(parameters.direction, blockIdx.x, gridDim.x);
  let_next_kernel_start();
  await_earlier_kernels();
  Finisher<Functor, Config::kRun, Index> finishers[Config::kItems];
#pragma unroll
  for (int i = 0; i < Config::kItems; ++i) {
    const Index item = (block * Config::kItems + i) * Config::kThreads + threadIdx.x;
    const Index across = item / Config::kDown;
    const Index row = Config::kOneRow ? 0 : across / runs * Config::kDown + item % Config::kDown;
    const Index run = Config::kOneRow ? item : across % runs;
    const bool wanted = run < runs && row < Index(parameters.rows);
    finishers[i].begin(parameters.functor, row, run * Config::kRun, columns, wanted);
  }
  const int no_sums[Config::kRun] = {};
#pragma unroll
  for (const auto& finisher : finishers) finisher.finish(parameters.functor, no_sums);
}

}  // namespace quench::cuda
