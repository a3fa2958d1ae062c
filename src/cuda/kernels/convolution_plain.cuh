// Convolutions without tensor cores: true float32, float64, integers and groups, at any strides.
//
// A block makes a tile of one group. Its threads form Config::kSlices slices, each of which takes
// a part of every step of the depth; in a slice, a thread has kEachRows by kEachColumns sums.
#pragma once

#include "finish.cuh"
#include "sliding_parameters.cuh"
#include "windows.cuh"

namespace quench::cuda {

using Sum = Config::Sum;
using Start = Place<Config::kSpatial>;

constexpr int kThreads = 256;
constexpr int kStep = Config::kStep;
constexpr int kEachRows = Config::kEachRows;
constexpr int kEachColumns = Config::kEachColumns;
constexpr int kDown = Config::kTileRows / kEachRows;
constexpr int kAcross = Config::kTileColumns / kEachColumns;
constexpr int kSlices = kThreads / (kDown * kAcross);

// Threads fetch runs along the depth, each the same run of several lines.
constexpr int kFetched = Config::kFetchedRun;
constexpr int kLinesAtOnce = kThreads / (kStep / kFetched);

// [depth][line], padded so that writing along the depth spreads over the banks.
struct Panels {
  Sum a[kStep][Config::kTileRows + 4];
  Sum b[kStep][Config::kTileColumns + 4];
};

union alignas(16) Shared {
  Panels panels[2];
  Sum passed[kEachRows * kEachColumns][kSlices > 1 ? kThreads : 1];
};

// One thread's share of both panels, on its way from global to shared memory.
class Fetcher {
 public:
  // Rows and columns past the end repeat the last, and their results are dropped.
  QUENCH_INLINE Fetcher(const SlidingParameters& parameters, int row, int group, int column)
      : parameters_(parameters), group_(group), column_(column) {
    const Geometry& geometry = parameters.geometry;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      starts_[i] = Start::of_output(geometry, min(row + line(i), parameters.rows - 1));
      origins_[i] =
          starts_[i].offset(geometry) + group * Config::kGroupChannels * geometry.channel_step;
    }
  }

  QUENCH_INLINE void load(int first) {
    const Geometry& geometry = parameters_.geometry;
    const u32 depth = first + depth_in_step();
    const bool exists = depth < Config::kDepth;
    const Start tap = Start::of_tap(geometry, depth / kChannels);
    const i64 offset = tap.offset(geometry) + depth % kChannels * geometry.channel_step;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      inside_[i] = exists & starts_[i].reaches(geometry, tap);
      a_[i] = load_run<Config::Element, kFetched>(parameters_.x, origins_[i] + offset, inside_[i]);
    }
    const StridedMatrix& weights = parameters_.weights;
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const int column =
          group_ * Config::kGroupColumns + min(column_ + line(i), Config::kGroupColumns - 1);
      b_[i] = load_run<Config::Weight, kFetched>(
          weights.address, depth * weights.row + column * weights.column, exists);
    }
  }

  QUENCH_INLINE void store(Panels& panels) const {
#pragma unroll
    for (int k = 0; k < kFetched; ++k) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        Sum value = a_[i][k];
        if (Config::kZeroPoint != 0 && inside_[i]) value -= Config::kZeroPoint;
        if (has_line<Config::kTileRows>(i)) panels.a[depth_in_step() + k][line(i)] = value;
      }
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        if (has_line<Config::kTileColumns>(i)) panels.b[depth_in_step() + k][line(i)] = b_[i][k];
      }
    }
  }

 private:
  static constexpr int kRows = ceil_div(Config::kTileRows, kLinesAtOnce);
  static constexpr int kColumns = ceil_div(Config::kTileColumns, kLinesAtOnce);
  static constexpr int kChannels = greatest(1, Config::kGroupChannels);

  static QUENCH_INLINE int depth_in_step() { return threadIdx.x % (kStep / kFetched) * kFetched; }
  static QUENCH_INLINE int line(int i) {
    return i * kLinesAtOnce + threadIdx.x / (kStep / kFetched);
  }
  template <int kLines>
  static QUENCH_INLINE bool has_line(int i) {
    return kLines >= kLinesAtOnce || line(i) < kLines;
  }

  const SlidingParameters& parameters_;
  int group_;
  int column_;
  Start starts_[kRows];
  i64 origins_[kRows];
  bool inside_[kRows];
  Run<Config::Element, kFetched> a_[kRows];
  Run<Config::Weight, kFetched> b_[kColumns];
};

// The i-th of the kEach lines of the thread at `position` of kCount. Up to four are neighbours.
template <int kCount, int kEach>
constexpr int line_of(int position, int i) {
  return i / 4 * 4 * kCount + position * least(kEach, 4) + i % 4;
}

using Sums = Sum[kEachRows][kEachColumns];

QUENCH_INLINE void multiply(Sums& sums, const Panels& panels, int slice, int y, int x) {
#pragma unroll
  for (int k = 0; k < kStep / kSlices; ++k) {
    const int depth = slice * (kStep / kSlices) + k;
#pragma unroll
    for (int i = 0; i < kEachRows; ++i) {
#pragma unroll
      for (int j = 0; j < kEachColumns; ++j) {
        sums[i][j] += panels.a[depth][line_of<kDown, kEachRows>(y, i)] *
                      panels.b[depth][line_of<kAcross, kEachColumns>(x, j)];
      }
    }
  }
}

// Leaves the sums of all slices with the first.
QUENCH_INLINE void add_slices(Sums& sums, Shared& shared, int slice) {
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kEachRows * kEachColumns; ++i) {
    shared.passed[i][threadIdx.x] = sums[i / kEachColumns][i % kEachColumns];
  }
  __syncthreads();
  if (slice > 0) return;
#pragma unroll 3
  for (int other = 1; other < kSlices; ++other) {
#pragma unroll
    for (int i = 0; i < kEachRows * kEachColumns; ++i) {
      sums[i / kEachColumns][i % kEachColumns] +=
          shared.passed[i][other * kDown * kAcross + threadIdx.x];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, Config::kBlocksAtOnce)
    convolution_plain(const __grid_constant__ SlidingParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  constexpr u32 kTilesAcross = ceil_div(Config::kGroupColumns, Config::kTileColumns);
  const u32 tile = in_order(parameters.direction, blockIdx.x, gridDim.x);
  const int first_column = tile % kTilesAcross * Config::kTileColumns;
  const int group = tile / kTilesAcross % Config::kGroups;
  const int first_row = tile / kTilesAcross / Config::kGroups * Config::kTileRows;
  const int x = threadIdx.x % kAcross;
  const int y = threadIdx.x / kAcross % kDown;
  const int slice = kSlices > 1 ? threadIdx.x / (kAcross * kDown) : 0;
  let_next_kernel_start();
  Fetcher fetcher(parameters, first_row, group, first_column);
  await_earlier_kernels();

  Sums sums = {};
  fetcher.load(0);
#pragma unroll 1
  for (int step = 0; step < ceil_div(Config::kDepth, kStep); ++step) {
    fetcher.store(shared.panels[step % 2]);
    __syncthreads();
    fetcher.load((step + 1) * kStep);
    multiply(sums, shared.panels[step % 2], slice, y, x);
  }
  if constexpr (kSlices > 1) add_slices(sums, shared, slice);
  if (slice > 0) return;

#pragma unroll
  for (int i = 0; i < kEachRows; ++i) {
#pragma unroll
    for (int j = 0; j < kEachColumns; j += Config::kRun) {
      const int row = first_row + line_of<kDown, kEachRows>(y, i);
      const int column = first_column + line_of<kAcross, kEachColumns>(x, j);
      Sum run[Config::kRun];
#pragma unroll
      for (int k = 0; k < Config::kRun; ++k) run[k] = sums[i][j + k];
      finish_run<Functor>(run, parameters.functor, row, group * Config::kGroupColumns + column,
                          parameters.columns,
                          (row < parameters.rows) & (column < Config::kGroupColumns));
    }
  }
}

}  // namespace quench::cuda
