// A convolution's activations for product_mma.cuh. Each thread copies the same chunk of several
// rows, and knows for each where its window starts and which of its taps are padding.
#pragma once

#include "memory.cuh"
#include "windows.cuh"

namespace quench::cuda {

// Starts a copy of 16 bytes to shared memory, of which all but the first `count` become zeros. If
// kKeeps, they stay in the first-level cache.
template <bool kKeeps>
QUENCH_INLINE void copy_first_bytes(u32 to, Address from, int count) {
  if constexpr (kKeeps) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(count)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(count)
                 : "memory");
  }
}

// place_of(line, chunk) is where in a stage that chunk belongs.
template <class Config, auto place_of>
class PatchLines {
 public:
  // Rows past the end repeat the last, and their results are dropped.
  QUENCH_INLINE PatchLines(const MmaProductParameters& parameters, int first_row, int column)
      : parameters_(parameters) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = min(first_row + line(i), parameters.rows - 1);
      const Start start = Start::of_output(parameters.geometry, row);
      origins_[i] =
          (start.offset(parameters.geometry) >> kChunkShift) + group_start<Config>(column) / 16;
      if constexpr (kHasMasks) masks_[i] = mask_of(start);
    }
  }

  QUENCH_INLINE void copy(u32 to, int step) const {
    const int chunk = threadIdx.x % kChunks;
    const PatchDepth<Config> depth(step * Config::kLineBytes + chunk * 16);
    int offset = depth.byte / 16;
    u32 needed = 0;
#pragma unroll
    for (int i = 0; i < Config::kSpatial; ++i) {
      const SlidingAxis& axis = parameters_.geometry.axes[i];
      offset += depth.tap[i] * axis.dilation * static_cast<int>(axis.step >> kChunkShift);
      if constexpr (kHasMasks) needed |= 1U << (first_bit(i) + depth.tap[i]);
    }
    const int bytes = depth.exists ? max(0, min(16, Config::kChannelBytes - depth.byte)) : 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int count = !kHasMasks || (masks_[i] & needed) == needed ? bytes : 0;
      const u32 from = count > 0 ? origins_[i] + offset : 0;
      copy_first_bytes<kOverlap>(to + place_of(line(i), chunk),
                                 parameters_.activations + u64{from} * 16, count);
    }
  }

 private:
  using Start = Place<Config::kSpatial>;

  static constexpr int kChunks = Config::kLineBytes / 16;
  static constexpr int kRows = Config::kTileRows * kChunks / Config::kThreads;
  // From elements to chunks.
  static constexpr int kChunkShift = 4 - sizeof(typename Config::Element) / 2;
  // Short taps are those of first layers, whose neighbouring rows read mostly the same bytes.
  static constexpr bool kOverlap = Config::kTapBytes <= 64;

  static constexpr int first_bit(int axis) {
    return (axis > 0) * Config::kKernel0 + (axis > 1) * Config::kKernel1 +
           (axis > 2) * Config::kKernel2;
  }
  // The host pads the input of a larger kernel beforehand.
  static constexpr bool kHasMasks = first_bit(kSpatialAxes) <= 32;

  static QUENCH_INLINE int line(int i) { return (i * Config::kThreads + threadIdx.x) / kChunks; }

  // For each axis in turn, a bit for each tap that is no padding.
  QUENCH_INLINE u32 mask_of(const Start& start) const {
    u32 mask = 0;
#pragma unroll
    for (int i = 0; i < Config::kSpatial; ++i) {
      const SlidingAxis& axis = parameters_.geometry.axes[i];
#pragma unroll
      for (int bit = first_bit(i); bit < first_bit(i + 1); ++bit) {
        const u32 position = start.at[i] + (bit - first_bit(i)) * axis.dilation;
        mask |= u32{position < static_cast<u32>(axis.size)} << bit;
      }
    }
    return mask;
  }

  const MmaProductParameters& parameters_;
  // In chunks.
  int origins_[kRows];
  u32 masks_[kRows];
};

}  // namespace quench::cuda
