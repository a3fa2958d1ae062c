// A weighted gather along one axis. A thread makes a run of one row's results; if the axis is the
// innermost, each of them has taps of its own.
#pragma once

#include "finish.cuh"
#include "sliding_parameters.cuh"
#include "windows.cuh"

namespace quench::cuda {

using Element = Config::Element;
using Sum = Wide<Element>;

constexpr int kRun = Config::kRun;
// The results that share their taps.
constexpr int kAlike = Config::kAxis == 0 ? 1 : kRun;

QUENCH_INLINE void add_taps(Sum* sums, const ResampleParameters& parameters, i64 origin,
                            int output) {
  const auto entry = [&](const StridedMatrix& matrix, int tap)
                         QUENCH_LAMBDA { return output * matrix.row + tap * matrix.column; };
#pragma unroll(least(Config::kTaps, 4))
  for (int tap = 0; tap < Config::kTaps; ++tap) {
    const i64 index = load_one<i64>(parameters.indices.address, entry(parameters.indices, tap));
    const Sum weight =
        load_one<Element>(parameters.weights.address, entry(parameters.weights, tap));
    const i64 position = min(max(index, i64{0}), parameters.last);
    const auto inputs = load_run<Element, kAlike>(
        parameters.x, origin + position * parameters.steps[Config::kAxis]);
#pragma unroll
    for (int i = 0; i < kAlike; ++i) sums[i] += inputs[i] * weight;
  }
}

extern "C" __global__ void __launch_bounds__(256)
    resample(const __grid_constant__ ResampleParameters parameters) {
  let_next_kernel_start();
  await_earlier_kernels();
  int row = in_order(parameters.direction, blockIdx.x, gridDim.x) * 256 + threadIdx.x;
  if (row >= parameters.items) return;
  const int column = peel(row, parameters.sizes[0]) * kRun;
  int rest = row;
  int output = 0;
  i64 origin = 0;
#pragma unroll
  for (int axis = 0; axis < Config::kRank; ++axis) {
    const int position = axis == 0 ? column : peel(rest, parameters.sizes[axis]);
    if (axis == Config::kAxis) {
      output = position;
    } else {
      origin += position * parameters.steps[axis];
    }
  }
  Sum sums[kRun] = {};
#pragma unroll
  for (int i = 0; i < kRun; i += kAlike) add_taps(sums + i, parameters, origin, output + i);
  finish_run<Functor>(sums, parameters.functor, row, column, parameters.columns, true);
}

}  // namespace quench::cuda
