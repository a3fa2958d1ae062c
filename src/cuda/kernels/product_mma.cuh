// c[i][j] = functor(sum over k of a[i][k] * w[j][k]) on any GPU from sm_80 on.
//
// A block makes one tile. All its threads copy stages ahead, and each warp multiplies a part.
#pragma once

#include "epilogue.cuh"
#include "mma.cuh"
#include "patches_mma.cuh"

namespace quench::cuda {

using Element = Config::Element;
using Sum = Either<kSame<Element, i8> || kSame<Element, u8>, i32, f32>;

constexpr int kLineBytes = Config::kLineBytes;
constexpr int kChunks = kLineBytes / 16;
constexpr int kDepthBytes = Config::kDepth * sizeof(Element);
constexpr int kSteps = ceil_div(kDepthBytes, kLineBytes);
constexpr int kWarpsAcross = Config::kTileColumns / Config::kWarpColumns;
constexpr int kBlocks = Config::kWarpRows / 16;
constexpr int kSums = Config::kWarpColumns / 2;

using WarpEpilogue =
    Epilogue<Functor, EpilogueShape{
                          .blocks = kBlocks,
                          .width = Config::kWarpColumns,
                          .run = Config::kRun,
                          .columns = Config::kColumns,
                          .overhangs = Config::kColumns % Config::kTileColumns != 0,
                      }>;

struct Stage {
  u8 activations[Config::kTileRows * kLineBytes];
  u8 weights[Config::kTileColumns * kLineBytes];
};

struct Shared {
  Stage stages[Config::kStages];
  WarpEpilogue::Columns columns[Config::kThreads / 32];
};

// Where a line's chunk of 16 bytes lies, such that the same chunk of eight lines covers all banks.
QUENCH_INLINE int swizzled(int line, int chunk) {
  return line * kLineBytes + (chunk ^ (line * kChunks / 8 % kChunks)) * 16;
}

// Copies one step of the rows from `first` on, in the order of column_at<kRun>. Rows from `end` on
// repeat the last, and their results are dropped.
template <int kLines, int kRun>
QUENCH_INLINE void copy_lines(u32 to, Address matrix, i64 row_bytes, int first, int end, int step) {
  constexpr int kLinesAtOnce = Config::kThreads / kChunks;
  static_assert(kLines % kLinesAtOnce == 0);
  const int chunk = threadIdx.x % kChunks;
  const int depth = step * kLineBytes + chunk * 16;
  const bool inside = kDepthBytes % kLineBytes == 0 || depth < kDepthBytes;
#pragma unroll
  for (int start = 0; start < kLines; start += kLinesAtOnce) {
    const int line = start + threadIdx.x / kChunks;
    const int row = min(first + column_at<kRun>(line), end - 1);
    copy_async<16>(to + swizzled(line, chunk), matrix + row * row_bytes + (inside ? depth : 0),
                   inside);
  }
}

// Fetches the activations from a row on, a step of their depth at a time.
struct RowLines {
  const MmaProductParameters& parameters;
  int row;
  int column;

  QUENCH_INLINE void copy(u32 to, int step) const {
    copy_lines<Config::kTileRows, 2>(to, parameters.activations, parameters.row_bytes, row,
                                     parameters.rows, step);
  }
};

QUENCH_INLINE void multiply_stage(Sum (&sums)[kBlocks][kSums], const Stage& stage, int first_row,
                                  int first_column) {
  const int lane = lane_index();
#pragma unroll
  for (int chunk = 0; chunk < kChunks; chunk += 2) {
    u32 a[kBlocks][4];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      load_matrices(a[block], shared_address(stage.activations) + block * 16 * kLineBytes +
                                  swizzled(first_row + lane % 16, chunk + lane / 16));
      if constexpr (kSame<Element, f32>) round_to_tf32(a[block]);
    }
#pragma unroll
    for (int column = 0; column < Config::kWarpColumns; column += 16) {
      u32 w[4];
      load_matrices(w, shared_address(stage.weights) + column * kLineBytes +
                           swizzled(first_column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
      if constexpr (kSame<Element, f32>) round_to_tf32(w);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        multiply_fragments<Element>(&sums[block][column / 2], a[block], w[0], w[1]);
        multiply_fragments<Element>(&sums[block][column / 2 + 4], a[block], w[2], w[3]);
      }
    }
  }
}

// Adds a stage's products to `sums`, in float where the tensor cores would drop bits.
QUENCH_INLINE void add_stage(Sum (&sums)[kBlocks][kSums], const Stage& stage, int first_row,
                             int first_column) {
  if constexpr (Config::kPromote && !kWidened<Element>) {
    Sum partial[kBlocks][kSums] = {};
    multiply_stage(partial, stage, first_row, first_column);
#pragma unroll
    for (int i = 0; i < kBlocks * kSums; ++i) {
      sums[i / kSums][i % kSums] += partial[i / kSums][i % kSums];
    }
  } else {
    multiply_stage(sums, stage, first_row, first_column);
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads, 1)
    product_mma(const __grid_constant__ MmaProductParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  constexpr int kTilesAcross = ceil_div(Config::kColumns, Config::kTileColumns);
  const u32 tile = in_order(parameters.direction, blockIdx.x, gridDim.x);
  const int row = tile / kTilesAcross * Config::kTileRows;
  const int column = tile % kTilesAcross * Config::kTileColumns;
  const int warp = warp_index();
  const int warp_row = warp / kWarpsAcross * Config::kWarpRows;
  const int warp_column = warp % kWarpsAcross * Config::kWarpColumns;

  const Either<Config::kHasPatches, PatchLines<Config, swizzled>, RowLines> activations = {
      parameters, row, column};
  const auto fetch = [&](int step) QUENCH_LAMBDA {
    if (step < kSteps) {
      Stage& stage = shared.stages[step % Config::kStages];
      activations.copy(shared_address(stage.activations), step);
      copy_lines<Config::kTileColumns, Config::kRun>(shared_address(stage.weights),
                                                     parameters.weights, kDepthBytes, column,
                                                     Config::kColumns, step);
    }
    commit_copies();
  };

  let_next_kernel_start();
  await_earlier_kernels();
  WarpEpilogue epilogue(parameters.functor, shared.columns[warp], row + warp_row, parameters.rows,
                        column + warp_column, Config::kColumns);
#pragma unroll
  for (int step = 0; step < Config::kStages - 1; ++step) fetch(step);

  Sum sums[kBlocks][kSums] = {};
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    await_copies<Config::kStages - 2>();
    __syncthreads();
    fetch(step + Config::kStages - 1);
    add_stage(sums, shared.stages[step % Config::kStages], warp_row, warp_column);
  }
  if constexpr (kWidened<Element>) {
#pragma unroll
    for (int i = 0; i < kBlocks * kSums; ++i) sums[i / kSums][i % kSums] *= kWidenedScale;
  }
  epilogue.finish(sums);
}

}  // namespace quench::cuda
