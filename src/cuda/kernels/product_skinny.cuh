// Products of a few rows, without tensor cores: all the time goes into reading the right operand,
// whose lines are dense. Config::kTeam threads share a column, and read it in runs of Config::kRun.
#pragma once

#include "finish.cuh"

namespace quench::cuda {

using Sum = Config::Sum;

constexpr int kRows = Config::kRows;
constexpr int kRun = Config::kRun;
constexpr int kTeam = Config::kTeam;
// The runs that a thread has in flight.
constexpr int kAhead = kRun * kRows > 16 ? 2 : 4;

template <class T>
QUENCH_INLINE Sum term_of(const Run<T, kRun>& run, int i) {
  if constexpr (kSame<T, i8> && kSame<Sum, f32>) {
    return byte_as_float(run.words[i / 4], i % 4);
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
  // One tile of rows is the usual case, and divisions are much of so short a kernel.
  const u32 across = ceil_div(parameters.columns, Config::kThreads / kTeam);
  const u32 down = ceil_div(parameters.rows, kRows);
  u32 tile = blockIdx.x;
  int first_row = 0;
  int batch = 0;
  i64 a_start = 0;
  i64 b_start = 0;
  if (tile >= across) {
    first_row = tile / across % down * kRows;
    batch = tile / across / down;
    tile %= across;
    const int group = batch / parameters.group_size;
    const int within = batch % parameters.group_size;
    a_start = group * parameters.a.group + within * parameters.a.batch;
    b_start = group * parameters.b.group + within * parameters.b.batch;
  }
  const int column = tile * (Config::kThreads / kTeam) + threadIdx.x / kTeam;
  const int member = threadIdx.x % kTeam;
  b_start += min(column, parameters.columns - 1) * parameters.b.line;
  let_next_kernel_start();
  await_earlier_kernels();

  Finisher<Functor, 1> finisher;
  finisher.begin(
      parameters.functor, batch * parameters.rows + first_row + member, column, parameters.columns,
      member < kRows && first_row + member < parameters.rows && column < parameters.columns);
  Sum sums[kRows] = {};
#pragma unroll 1
  for (int start = member * kRun; start < parameters.depth; start += kAhead * kTeam * kRun) {
    Run<Config::Right, kRun> b[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int k = start + i * kTeam * kRun;
      b[i] = load_run<Config::Right, kRun>(parameters.b.address, b_start + k, k < parameters.depth);
    }
#pragma unroll
    for (int i = 0; i < kAhead * kRows; ++i) {
      const int k = start + i / kRows * kTeam * kRun;
      const int row = first_row + i % kRows;
      const auto a =
          load_run<Config::Left, kRun>(parameters.a.address, a_start + row * parameters.a.line + k,
                                       row < parameters.rows && k < parameters.depth);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        sums[i % kRows] += (Sum(a[j]) - Config::kZeroPoint) * term_of(b[i / kRows], j);
      }
    }
  }
  const Sum total[1] = {add_up(sums)};
  finisher.finish(parameters.functor, total);
}

}  // namespace quench::cuda
