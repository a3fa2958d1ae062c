// Depthwise convolutions and pools with windows of any size, such as a global average. A team of
// threads shares the taps of one output's run of channels, and combines them in a fixed order.
#pragma once

#include "channel_fold.cuh"

namespace quench::cuda {

constexpr int kTeam = Config::kTeam;
constexpr int kTeams = Config::kThreads / kTeam;
// From one thread of a team to the next. Neighbouring threads read neighbouring bytes.
constexpr int kSpacing = Config::kIsPlanar ? 1 : kTeams;

// Leaves the team's result with its member 0.
QUENCH_INLINE void combine_team(Sum (&sums)[kRun], int member) {
  __shared__ Sum passed[kRun][kTeam > 1 ? Config::kThreads : 1];
#pragma unroll
  for (int half = kTeam / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (member >= half && member < 2 * half) passed[i][threadIdx.x] = sums[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (member < half) sums[i] = combine(sums[i], passed[i][threadIdx.x + half * kSpacing]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    channel_teams(const __grid_constant__ SlidingParameters parameters) {
  const Geometry& geometry = parameters.geometry;
  let_next_kernel_start();
  const int member = threadIdx.x / kSpacing % kTeam;
  const int item = in_order(parameters.direction, blockIdx.x, gridDim.x) * kTeams +
                   (Config::kIsPlanar ? threadIdx.x / kTeam : threadIdx.x % kTeams);
  int row = min(item, parameters.items - 1);
  const int channel = peel(row, parameters.runs) * kRun;
  const Start start = Start::of_output(geometry, row);
  const i64 origin = start.offset(geometry) + channel * geometry.channel_step;
  await_earlier_kernels();

  Sum sums[kRun];
#pragma unroll
  for (Sum& sum : sums) sum = first_sum();
  constexpr int kAtOnce = 4;
  for (int first = member; first < parameters.taps; first += kAtOnce * kTeam) {
    Inputs inputs[kAtOnce];
    Weights weights[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int index = min(first + i * kTeam, parameters.taps - 1);
      const Start tap = Start::of_tap(geometry, index);
      inputs[i] = load_inputs(parameters.x, origin + tap.offset(geometry),
                              start.reaches(geometry, tap) & (index == first + i * kTeam));
      weights[i] = load_weights(parameters.weights, index, channel);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kTeam < parameters.taps) fold(sums, inputs[i], weights[i]);
    }
  }
  combine_team(sums, member);
  if (member == 0 && item < parameters.items) {
    finish_run<Functor>(sums, parameters.functor, row, channel, parameters.columns, true);
  }
}

}  // namespace quench::cuda
