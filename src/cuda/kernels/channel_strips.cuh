// Depthwise convolutions and pools with small windows. A thread makes a run of channels for a strip
// of neighbouring outputs, whose windows share most of their inputs.
#pragma once

#include "channel_fold.cuh"

namespace quench::cuda {

constexpr int kStrip = Config::kStrip;
constexpr int kWidth = Config::kKernel0;
constexpr int kReach = (kStrip - 1) * Config::kStride + (kWidth - 1) * Config::kDilation + 1;

// Whether any of a strip's outputs reads that position.
constexpr bool is_read(int position) {
  for (int tap = 0; tap < kWidth; ++tap) {
    const int start = position - tap * Config::kDilation;
    if (start >= 0 && start % Config::kStride == 0 && start / Config::kStride < kStrip) return true;
  }
  return false;
}

// Folds in the taps along the innermost axis, from `first_tap` on.
QUENCH_INLINE void fold_line(Sum (&sums)[kStrip][kRun], const SlidingParameters& parameters,
                             const Start& start, int channel, int first_tap) {
  const Geometry& geometry = parameters.geometry;
  Start tap = Start::of_tap(geometry, first_tap);
  const i64 origin =
      start.offset(geometry) + tap.offset(geometry) + channel * geometry.channel_step;
  Inputs inputs[kReach];
#pragma unroll
  for (int i = 0; i < kReach; ++i) {
    if (!is_read(i)) continue;
    tap.at[0] = i;
    inputs[i] =
        load_inputs(parameters.x, origin + i * geometry.axes[0].step, start.reaches(geometry, tap));
  }
#pragma unroll
  for (int t = 0; t < kWidth; ++t) {
    const Weights weights = load_weights(parameters.weights, first_tap + t, channel);
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      fold(sums[i], inputs[i * Config::kStride + t * Config::kDilation], weights);
    }
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    channel_strips(const __grid_constant__ SlidingParameters parameters) {
  let_next_kernel_start();
  await_earlier_kernels();
  int item = in_order(parameters.direction, blockIdx.x, gridDim.x) * Config::kThreads + threadIdx.x;
  if (item >= parameters.items) return;
  const int channel = peel(item, parameters.runs) * kRun;
  const int first = peel(item, parameters.strips) * kStrip;
  const int outputs = parameters.geometry.axes[0].outputs.value;
  const int row = item * outputs + first;
  const Start start = Start::of_output(parameters.geometry, row);

  Sum sums[kStrip][kRun];
#pragma unroll
  for (int i = 0; i < kStrip * kRun; ++i) sums[i / kRun][i % kRun] = first_sum();
  constexpr int kLines = Config::kKernel1 * Config::kKernel2;
#pragma unroll(kLines* kWidth <= 9 ? kLines : 1)
  for (int line = 0; line < kLines; ++line) {
    fold_line(sums, parameters, start, channel, line * kWidth);
  }
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    finish_run<Functor>(sums[i], parameters.functor, row + i, channel, parameters.columns,
                        first + i < outputs);
  }
}

}  // namespace quench::cuda
