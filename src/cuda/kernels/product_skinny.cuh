// Products of a few rows, without tensor cores: all the time goes into reading the right operand,
// whose lines are dense. Config::kTeam threads share a column, and read it in runs of Config::kRun.
#pragma once

#include "finish.cuh"

namespace quench::cuda {

using Sum = Config::Sum;

constexpr int kRows = Config::kRows;
constexpr int kRun = Config::kRun;
constexpr int kTeam = Config::kTeam;

// A byte is put into a float's mantissa, since converting it would run at a quarter of the rate.
template <class T>
QUENCH_INLINE Sum term_of(const Run<T, kRun>& run, int i) {
  if constexpr (kSame<T, i8> && kSame<Sum, f32>) {
    const u32 bits = __byte_perm(run.words[i / 4] ^ 0x80808080U, 0x4b000000U, 0x7440 + i % 4);
    return __uint_as_float(bits) - (0x1p23f + 128);
  } else {
    return run[i];
  }
}

// Leaves each row's total with the team's thread of that number.
QUENCH_INLINE Sum add_up(Sum (&sums)[kRows]) {
  __shared__ Sum totals[Config::kThreads / 32][kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
      sums[row] += __shfl_xor_sync(kAllLanes, sums[row], distance);
    }
    if (lane_index() == 0) totals[threadIdx.x / 32][row] = sums[row];
  }
  __syncthreads();
  Sum total = 0;
#pragma unroll
  for (int warp = 0; warp < kTeam / 32; ++warp) {
    total += totals[threadIdx.x / kTeam * (kTeam / 32) + warp][threadIdx.x % kRows];
  }
  return total;
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    product_skinny(const __grid_constant__ PlainProductParameters parameters) {
  const int across = ceil_div(parameters.columns, Config::kThreads / kTeam);
  const int down = ceil_div(parameters.rows, kRows);
  const int batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * kRows;
  const int column = blockIdx.x % across * (Config::kThreads / kTeam) + threadIdx.x / kTeam;
  const int member = threadIdx.x % kTeam;
  const auto line_of = [&](const StridedMatrices& matrices, int line, int lines) QUENCH_LAMBDA {
    return batch / parameters.group_size * matrices.group +
           batch % parameters.group_size * matrices.batch + min(line, lines - 1) * matrices.line;
  };
  let_next_kernel_start();
  await_earlier_kernels();

  Sum sums[kRows] = {};
#pragma unroll 2
  for (int k = member * kRun; k < parameters.depth; k += kTeam * kRun) {
    const auto b = load_run<Config::Right, kRun>(
        parameters.b.address, line_of(parameters.b, column, parameters.columns) + k);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const auto a = load_run<Config::Left, kRun>(
          parameters.a.address, line_of(parameters.a, first_row + row, parameters.rows) + k);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[row] += (Sum(a[i]) - Config::kZeroPoint) * term_of(b, i);
    }
  }
  const Sum total[1] = {add_up(sums)};
  const int row = first_row + member;
  finish_run<Functor>(total, parameters.functor, batch * parameters.rows + row, column,
                      parameters.columns,
                      member < kRows && row < parameters.rows && column < parameters.columns);
}

}  // namespace quench::cuda
