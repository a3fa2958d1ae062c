// What the host knows of kernels/geometry.cuh.
#pragma once

#include "cuda/kernels/geometry.cuh"
#include "cuda/source.h"

namespace quench::cuda {

// Fails unless the size is at most 2^30. `what` is what it counts.
Divisor divisor_of(int64_t size, std::string_view what);

int64_t count_taps(const Geometry& geometry);
int64_t count_outputs(const Geometry& geometry);

// The positions from the first that a window covers to the last, padding included.
int64_t extent_of(const SlidingAxis& axis);
bool is_padded(const Geometry& geometry);

// The largest power of two up to `most` for which runs of that many channels are dense and
// aligned, where the first position is `offset` elements past an aligned address.
int aligned_run(const Geometry& geometry, int64_t offset, int most);

// Adds kKernel0 to kKernel2.
void describe_kernel(const Geometry& geometry, Config& config);

}  // namespace quench::cuda
