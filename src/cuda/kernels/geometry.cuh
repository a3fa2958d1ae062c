// A window that slides over a channels-last tensor, at known sizes. Both sides compile this file.
#pragma once

namespace quench::cuda {

// A size up to 2^30, by which kernels divide with a multiplication and a shift.
struct Divisor {
  int value = 1;
  unsigned multiplier = 1U << 31;
  unsigned shift = 0;
};

// Tap t of output i reads position i * stride + t * dilation - pad, if that is from 0 to size - 1.
struct SlidingAxis {
  int size = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
  Divisor kernel;
  Divisor outputs;
  // In elements, from one position to the next.
  long long step = 0;
};

inline constexpr int kSpatialAxes = 3;

struct Geometry {
  // Innermost first. Those that a tensor lacks have one position, one tap and one output.
  SlidingAxis axes[kSpatialAxes];
  int batch = 1;
  int channels = 0;
  long long batch_step = 0;
  long long channel_step = 1;
};

}  // namespace quench::cuda
