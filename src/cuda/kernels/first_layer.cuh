// Convolutions of images with few channels, on tensor cores from sm_80 on.
//
// Fetching each window from global memory would read every input many times, a few bytes at once.
// Here a block copies a patch of the image to shared memory, channels-last whatever its strides.
// Each line of a window then is a run of bytes there, which lanes read as their fragments. Blocks
// are persistent and keep their weights; each warp takes a part of one line of outputs.
#pragma once

#include "epilogue.cuh"
#include "mma.cuh"
#include "sliding_parameters.cuh"
#include "windows.cuh"

namespace quench::cuda {

using Element = Config::Element;
using Sum = Config::Sum;

constexpr int kWarps = Config::kThreads / 32;
constexpr int kBlocks = Config::kOutputs / 16;
constexpr int kSums = Config::kTileColumns / 2;

// The depth has whole chunks of 16 bytes for each line of the window.
constexpr int kLineBytes = Config::kKernel0 * Config::kPositionBytes;
constexpr int kLineChunks = ceil_div(kLineBytes, 16);
constexpr int kChunks = Config::kKernel1 * kLineChunks;
// From one output's window to the next.
constexpr int kOutputBytes = Config::kStride0 * Config::kPositionBytes;

using WarpEpilogue =
    Epilogue<Functor, EpilogueShape{
                          .blocks = kBlocks,
                          .width = Config::kTileColumns,
                          .run = Config::kRun,
                          .columns = Config::kColumns,
                          .overhangs = Config::kColumns % Config::kTileColumns != 0,
                      }>;

struct Shared {
  // An odd number of chunks puts eight lines on different banks.
  uint4 weights[Config::kTileColumns][round_up(kChunks, 2) + 1];
  WarpEpilogue::Columns columns[kWarps];
  u8 patch[Config::kPatchLines][Config::kPatchLineBytes];
};

// Also clears the patch, whose spare channels must hold no NaN.
QUENCH_INLINE void set_up(Shared& shared, Address weights, int first_column) {
  constexpr int kCopied = round_up(kChunks, 2);
  for (int i = threadIdx.x; i < Config::kTileColumns * kCopied; i += Config::kThreads) {
    const int column =
        min(first_column + column_at<Config::kRun>(i / kCopied), Config::kColumns - 1);
    const bool exists = i % kCopied < kChunks;
    copy_async<16>(shared_address(&shared.weights[i / kCopied][i % kCopied]),
                   weights + (exists ? (i64{column} * kChunks + i % kCopied) * 16 : 0), exists);
  }
  commit_copies();
  if constexpr (Config::kChannels * sizeof(Element) < Config::kPositionBytes) {
    for (int i = threadIdx.x; i < sizeof(shared.patch) / 4; i += Config::kThreads) {
      reinterpret_cast<u32*>(shared.patch)[i] = 0;
    }
  }
}

// Waits until no warp reads the patch before.
QUENCH_INLINE void copy_patch(Shared& shared, const FirstLayerParameters& parameters,
                              const Place<2>& corner) {
  constexpr int kWidth = (Config::kOutputs - 1) * Config::kStride0 + Config::kKernel0;
  constexpr int kEach = ceil_div(Config::kPatchLines * kWidth, Config::kThreads);
  const Geometry& geometry = parameters.geometry;
  const u32 thread = warp_index() * 32 + fresh_lane_index();
  const auto place = [&](int i) QUENCH_LAMBDA {
    const u32 index = i * Config::kThreads + thread;
    return Place<2>{.at = {static_cast<int>(index % kWidth), static_cast<int>(index / kWidth)}};
  };
  const auto exists = [&](int i) QUENCH_LAMBDA {
    return i + 1 < kEach || place(i).at[1] < Config::kPatchLines;
  };
  Run<Element, 1> values[kEach][Config::kChannels];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const bool inside = exists(i) & corner.reaches(geometry, place(i));
    const i64 origin = corner.offset(geometry) + place(i).offset(geometry);
#pragma unroll
    for (int c = 0; c < Config::kChannels; ++c) {
      values[i][c] = load_run<Element, 1>(parameters.x, origin + c * geometry.channel_step, inside);
      if (Config::kZeroPoint != 0 && !inside) values[i][c].words[0] = Config::kZeroPoint;
    }
  }
  await_copies<0>();
  __syncthreads();
  using Bits = Either<sizeof(Element) == 1, u8, Either<sizeof(Element) == 2, u16, u32>>;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (!exists(i)) break;
    u8* to = &shared.patch[place(i).at[1]][place(i).at[0] * Config::kPositionBytes];
#pragma unroll
    for (int c = 0; c < Config::kChannels; ++c) {
      reinterpret_cast<Bits*>(to)[c] = values[i][c].words[0];
    }
  }
  __syncthreads();
}

// This lane's word of a chunk, where `window` is that word of the window's first.
QUENCH_INLINE u32 read_chunk(const u8* window, int chunk) {
  if (chunk >= kChunks) return 0;
  const int line = chunk / kLineChunks * Config::kDilation1;
  const int start = chunk % kLineChunks * 16;
  const u32 word = *reinterpret_cast<const u32*>(window + line * Config::kPatchLineBytes + start);
  if (kSame<Sum, i32> || start + 16 <= kLineBytes) return word;
  // The weights beyond the window are zeros, but an input there could be NaN.
  const int bytes = kLineBytes - start - lane_index() % 4 * 4;
  return word & (bytes >= 4 ? ~0U : (1U << 8 * max(bytes, 0)) - 1);
}

QUENCH_INLINE void multiply(Sum (&sums)[kBlocks][kSums], const Shared& shared, int warp) {
  const int lane = lane_index();
  const u8* window = shared.patch[warp * Config::kStride1] + lane / 4 * kOutputBytes + lane % 4 * 4;
#pragma unroll
  for (int chunk = 0; chunk < kChunks; chunk += 2) {
    u32 a[kBlocks][4];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a[block][i] = read_chunk(window + (block * 16 + i % 2 * 8) * kOutputBytes, chunk + i / 2);
      }
      if constexpr (kSame<Element, f32>) round_to_tf32(a[block]);
    }
#pragma unroll
    for (int column = 0; column < Config::kTileColumns; column += 16) {
      u32 w[4];
      load_matrices(
          w,
          shared_address(&shared.weights[column + lane / 16 * 8 + lane % 8][chunk + lane / 8 % 2]));
      if constexpr (kSame<Element, f32>) round_to_tf32(w);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        multiply_fragments<Element>(&sums[block][column / 2], a[block], w[0], w[1]);
        multiply_fragments<Element>(&sums[block][column / 2 + 4], a[block], w[2], w[3]);
      }
    }
  }
  if constexpr (kWidened<Element>) {
#pragma unroll
    for (int i = 0; i < kBlocks * kSums; ++i) sums[i / kSums][i % kSums] *= kWidenedScale;
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads, Config::kBlocksAtOnce)
    first_layer(const __grid_constant__ FirstLayerParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  constexpr int kTilesAcross = ceil_div(Config::kColumns, Config::kTileColumns);
  const SlidingAxis* axes = parameters.geometry.axes;
  const int column = blockIdx.x % kTilesAcross * Config::kTileColumns;
  const int warp = warp_index();
  let_next_kernel_start();
  set_up(shared, parameters.weights, column);
  await_earlier_kernels();

#pragma unroll 1
  for (int i = blockIdx.x / kTilesAcross; i < parameters.patches; i += gridDim.x / kTilesAcross) {
    int sample = in_order(parameters.direction, i, parameters.patches);
    const int x = peel(sample, parameters.across) * Config::kOutputs;
    const int y = peel(sample, parameters.down) * kWarps;
    copy_patch(shared, parameters,
               {sample, {x * Config::kStride0 - axes[0].pad, y * Config::kStride1 - axes[1].pad}});
    if (y + warp >= axes[1].outputs.value) continue;
    const int line = (sample * axes[1].outputs.value + y + warp) * axes[0].outputs.value;
    WarpEpilogue epilogue(parameters.functor, shared.columns[warp], line + x,
                          line + axes[0].outputs.value, column, Config::kColumns);
    Sum sums[kBlocks][kSums] = {};
    multiply(sums, shared, warp);
    epilogue.finish(sums);
  }
}

}  // namespace quench::cuda
