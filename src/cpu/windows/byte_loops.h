// The innermost loops of depthwise convolutions and max pools on bytes. They read a copy that has
// its padding, so every window is whole, and they work in whole vectors and runs of outputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/isa.h"

namespace quench::cpu {

// A loop may read and write this many outputs beyond a line, and a vector beyond the channels.
inline constexpr int64_t kSpareOutputs = 8;

// out[i][c] = fold over l and t of x[i * output_step + lines[l] + t * tap_step + c]
struct ByteLine {
  const std::byte* x = nullptr;
  int64_t outputs = 0;
  int64_t output_step = 0;
  int64_t channels = 0;
  std::span<const int64_t> lines = {};
  int64_t taps = 0;
  int64_t tap_step = 0;
  // For a convolution, rows that are `weights_stride` apart: what the sums start at, and then the
  // factors of each tap.
  const float* weights = nullptr;
  int64_t weights_stride = 0;
  // Rows of i32 for a convolution, and of bytes for a pool.
  std::byte* out = nullptr;
  int64_t out_stride = 0;
};

using LineFunction = void (*)(const ByteLine& line);

struct ByteLoops {
  // In floats, which are exact for these sums and multiply twice as fast as integers.
  LineFunction convolve;
  LineFunction unsigned_max;
  LineFunction signed_max;
  // The channels of a vector, for a convolution.
  int64_t lanes;
};

// The channels of a pool's vector.
inline constexpr int64_t kPoolLanes = 16;

ByteLoops byte_loops(Isa isa);

}  // namespace quench::cpu
