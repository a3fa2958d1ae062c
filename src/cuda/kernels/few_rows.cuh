// What the kernels share that multiply a few rows by constant weights on tensor cores.
//
// A block takes 16 columns, and its warps share out the depth. The weights are the tensor cores'
// left operand, so that 8 rows fill the right one. A lane reads neighbouring terms of both straight
// from global memory: any order of depth will do if both sides keep it.
#pragma once

#include "finish.cuh"
#include "mma.cuh"

namespace quench::cuda {

constexpr int kWarps = Config::kThreads / 32;
constexpr int kBlocks = Config::kRows / 8;

// One block's rows and columns.
class FewRows {
 public:
  QUENCH_INLINE explicit FewRows(const PlainProductParameters& parameters)
      : first_row(blockIdx.x % ceil_div(parameters.rows, Config::kRows) * Config::kRows),
        first_column(blockIdx.x / ceil_div(parameters.rows, Config::kRows) * 16),
        parameters_(parameters) {}

  // Waits for earlier kernels, and starts loading the epilogue's operands.
  QUENCH_INLINE void begin() {
    await_earlier_kernels();
    const int row = first_row + threadIdx.x / 16;
    const int column = first_column + threadIdx.x % 16;
    finisher_.begin(
        parameters_.functor, row, column, parameters_.columns,
        threadIdx.x < 16 * Config::kRows && row < parameters_.rows && column < parameters_.columns);
  }

  // Terms from k on, of row lane / 4 in each block of 8.
  template <class T, int kRun>
  QUENCH_INLINE void load(Run<T, kRun> (&runs)[kBlocks], int k) const {
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const int row = first_row + 8 * i + lane_index() / 4;
      runs[i] = load_run<T, kRun>(parameters_.a.address, row * parameters_.a.line + k,
                                  row < parameters_.rows && k < parameters_.depth);
    }
  }

  // Adds up the warps' sums, of which a lane's belong to those two of the 16 columns.
  template <class Sum>
  QUENCH_INLINE void finish(const Sum (&sums)[kBlocks][4], int2 columns, Sum factor = 1) const {
    __shared__ Sum totals[kWarps][Config::kRows][16];
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) {
      const int row = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      totals[threadIdx.x / 32][row][i % 4 < 2 ? columns.x : columns.y] = sums[i / 4][i % 4];
    }
    __syncthreads();
    if (threadIdx.x >= 16 * Config::kRows) return;
    Sum total[1] = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      total[0] += totals[warp][threadIdx.x / 16][threadIdx.x % 16];
    total[0] *= factor;
    finisher_.finish(parameters_.functor, total);
  }

  const int first_row;
  const int first_column;

 private:
  static_assert(Config::kThreads >= 16 * Config::kRows);

  const PlainProductParameters& parameters_;
  Finisher<Functor, 1> finisher_;
};

}  // namespace quench::cuda
