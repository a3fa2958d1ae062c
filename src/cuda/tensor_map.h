#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/dtype.h"
#include "cuda/windows/patches.h"

namespace quench::cuda {

// The length of a line in shared memory, as in kernels/wgmma.cuh.
inline constexpr int kLineBytes = 128;

struct MapAxis {
  int64_t size;
  // A multiple of 16.
  int64_t stride_bytes;
  // How many one copy takes; at most 256.
  int box = 1;
};

// Describes rows of `length` elements to Hopper's copy engine, along up to four axes, innermost
// first. A copy takes kLineBytes of each row in its box and writes them as swizzled lines. What
// lies outside the array is read as zero. kF32 is rounded to TF32 on the way; 64-bit elements are
// not taken.
TensorMap map_rows(Address address, DType element, int64_t length,
                   std::initializer_list<MapAxis> axes);

// Describes a convolution's input, which suits_wgmma(). A copy takes panel_bytes() of one tap for
// `outputs` consecutive outputs.
TensorMap map_patches(Address address, DType element, const Patches& patches, int outputs);

// From the input's last position to where the last window starts.
int64_t upper_corner(const SlidingAxis& axis);

}  // namespace quench::cuda
