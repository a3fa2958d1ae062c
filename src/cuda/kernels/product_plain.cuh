// Batches of products without tensor cores: true float32, float64 and integers, at any sizes and
// strides. Each sum runs in order of depth.
#pragma once

#include "finish.cuh"

namespace quench::cuda {

using Sum = Config::Sum;

// A block is 16 by 16 threads, each with kEach by kEach sums in squares of four by four.
constexpr int kTile = Config::kTile;
constexpr int kEach = kTile / 16;
constexpr int kStep = 16;
constexpr int kLoads = kTile * kStep / 256;

// [depth][line], padded so that writing along the depth spreads over the banks.
using Panel = Sum[kStep][kTile + 4];

struct alignas(16) Shared {
  Panel a;
  Panel b;
};

// One thread's share of a panel, on its way from global to shared memory.
template <class Element, int kZeroPoint>
class PanelLoader {
 public:
  QUENCH_INLINE PanelLoader(const StridedMatrices& matrices, int group, int batch, int first,
                            int lines)
      : matrices_(matrices),
        origin_(group * matrices.group + batch * matrices.batch + first * matrices.line),
        lines_(lines - first) {}

  QUENCH_INLINE void load(int start, int depth) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int2 at = place(i);
      const i64 index = origin_ + at.x * matrices_.line + (start + at.y) * matrices_.depth;
      runs_[i] =
          load_run<Element, 1>(matrices_.address, index, at.x < lines_ && start + at.y < depth);
    }
  }

  QUENCH_INLINE void store(Panel& panel) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) panel[place(i).y][place(i).x] = Sum(runs_[i][0]) - kZeroPoint;
  }

 private:
  // The line and depth. Neighbouring threads go along the depth if that is dense.
  QUENCH_INLINE int2 place(int i) const {
    const int thread = threadIdx.x;
    return matrices_.depth == 1 ? make_int2(thread / kStep + i * (256 / kStep), thread % kStep)
                                : make_int2(thread % kTile, thread / kTile + i * (256 / kTile));
  }

  const StridedMatrices& matrices_;
  i64 origin_;
  int lines_;
  Run<Element, 1> runs_[kLoads];
};

// The line of a tile that is the i-th of a thread at `position` of 16.
constexpr int line_of(int position, int i) { return i / 4 * 64 + position * 4 + i % 4; }

extern "C" __global__ void __launch_bounds__(256, 1)
    product_plain(const __grid_constant__ PlainProductParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  const int across = ceil_div(parameters.columns, kTile);
  const int down = ceil_div(parameters.rows, kTile);
  const int batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * kTile;
  const int first_column = blockIdx.x % across * kTile;
  const int y = threadIdx.x / 16;
  const int x = threadIdx.x % 16;
  let_next_kernel_start();
  await_earlier_kernels();

  const int group = batch / parameters.group_size;
  const int within = batch % parameters.group_size;
  PanelLoader<Config::Left, Config::kZeroPoint> a(parameters.a, group, within, first_row,
                                                  parameters.rows);
  PanelLoader<Config::Right, 0> b(parameters.b, group, within, first_column, parameters.columns);
  a.load(0, parameters.depth);
  b.load(0, parameters.depth);
  Sum sums[kEach][kEach] = {};
  for (int start = 0; start < parameters.depth; start += kStep) {
    __syncthreads();
    a.store(shared.a);
    b.store(shared.b);
    __syncthreads();
    a.load(start + kStep, parameters.depth);
    b.load(start + kStep, parameters.depth);
#pragma unroll
    for (int k = 0; k < kStep; ++k) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          sums[i][j] += shared.a[k][line_of(y, i)] * shared.b[k][line_of(x, j)];
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kEach * kEach; i += Config::kRun) {
    const int row = first_row + line_of(y, i / kEach);
    const int column = first_column + line_of(x, i % kEach);
    Sum run[Config::kRun];
#pragma unroll
    for (int j = 0; j < Config::kRun; ++j) run[j] = sums[i / kEach][i % kEach + j];
    finish_run<Functor>(run, parameters.functor, batch * parameters.rows + row, column,
                        parameters.columns, row < parameters.rows && column < parameters.columns);
  }
}

}  // namespace quench::cuda
