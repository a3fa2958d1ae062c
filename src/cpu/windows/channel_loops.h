// The innermost loops of the ops that treat each channel alone: depthwise convolutions, pools and
// resampling. Their vectors run along the channels. Strides are in floats.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/isa.h"
#include "cpu/windows/finish.h"

namespace quench::cpu {

// Outputs along a line whose windows have the same taps:
// sums[i][c] = fold over taps t, in order, of x[i * output_step + t . tap_steps + c].
struct WindowRun {
  const float* x = nullptr;
  int64_t outputs = 0;
  int64_t output_step = 0;
  int64_t channels = 0;
  // Along the three spatial axes.
  std::array<int64_t, 3> taps = {};
  std::array<int64_t, 3> tap_steps = {};
  // For a convolution, each term has the factor weights[t . weight_steps + c].
  const float* weights = nullptr;
  std::array<int64_t, 3> weight_steps = {};
  // Of `finish`, for output 0.
  int64_t row = 0;
  Finish finish = {};
};

using WindowFunction = void (*)(const WindowRun& run);

// out[i][c] = sum over t of x[index(i, t) * step + c] * weights[i * taps + t], where index(i, t) is
// indices[i * taps + t] brought within 0..last.
struct ResampleRun {
  const float* x = nullptr;
  int64_t step = 0;
  int64_t last = 0;
  int64_t outputs = 0;
  int64_t channels = 0;
  int64_t taps = 0;
  const int64_t* indices = nullptr;
  const float* weights = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
};

struct ChannelLoops {
  WindowFunction convolve;
  WindowFunction sum;
  WindowFunction max;
  void (*resample)(const ResampleRun& run);
};

ChannelLoops channel_loops(Isa isa);

}  // namespace quench::cpu
