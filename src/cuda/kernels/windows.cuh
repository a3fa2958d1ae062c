// Where the window of an output lies, and its taps. Outputs and taps are numbered with the
// innermost axis running fastest.
#pragma once

#include "basics.cuh"
#include "geometry.cuh"

namespace quench::cuda {

// Divides `number`, which is not negative, and returns the remainder.
QUENCH_INLINE int peel(int& number, const Divisor& divisor) {
  const int quotient = __umulhi(2U * number, divisor.multiplier) >> divisor.shift;
  const int remainder = number - quotient * divisor.value;
  number = quotient;
  return remainder;
}

template <int kSpatial>
struct Place {
  int sample = 0;
  int at[kSpatial] = {};

  // Of the output's first tap.
  static QUENCH_INLINE Place of_output(const Geometry& geometry, int output) {
    Place place;
#pragma unroll
    for (int i = 0; i < kSpatial; ++i) {
      const SlidingAxis& axis = geometry.axes[i];
      place.at[i] = peel(output, axis.outputs) * axis.stride - axis.pad;
    }
    place.sample = output;
    return place;
  }

  // From a window's first tap to this one.
  static QUENCH_INLINE Place of_tap(const Geometry& geometry, int tap) {
    Place place;
#pragma unroll
    for (int i = 0; i < kSpatial; ++i) {
      const SlidingAxis& axis = geometry.axes[i];
      place.at[i] = (i + 1 < kSpatial ? peel(tap, axis.kernel) : tap) * axis.dilation;
    }
    return place;
  }

  // In elements.
  QUENCH_INLINE i64 offset(const Geometry& geometry) const {
    i64 offset = sample * geometry.batch_step;
#pragma unroll
    for (int i = 0; i < kSpatial; ++i) offset += at[i] * geometry.axes[i].step;
    return offset;
  }

  // Whether that tap of this window reads the tensor rather than its padding.
  QUENCH_INLINE bool reaches(const Geometry& geometry, const Place& tap = {}) const {
    bool inside = true;
#pragma unroll
    for (int i = 0; i < kSpatial; ++i) {
      inside &= static_cast<u32>(at[i] + tap.at[i]) < static_cast<u32>(geometry.axes[i].size);
    }
    return inside;
  }
};

// Where the channels start that this column of a product reads, in bytes.
template <class Config>
QUENCH_INLINE int group_start(u32 column) {
  if constexpr (Config::kGroups == 1) return 0;
  return column / (Config::kColumns / Config::kGroups) * Config::kChannelBytes;
}

// A place in a row of patches, which has Config::kTapBytes for each tap.
template <class Config>
struct PatchDepth {
  int tap[kSpatialAxes];
  int byte;
  bool exists;

  QUENCH_INLINE explicit PatchDepth(u32 bytes) : byte(bytes % Config::kTapBytes) {
    const u32 index = bytes / Config::kTapBytes;
    tap[0] = index % Config::kKernel0;
    tap[1] = index / Config::kKernel0 % Config::kKernel1;
    tap[2] = index / (Config::kKernel0 * Config::kKernel1) % Config::kKernel2;
    exists = index < Config::kKernel0 * Config::kKernel1 * Config::kKernel2;
  }
};

}  // namespace quench::cuda
