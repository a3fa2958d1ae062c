#include "cuda/windows/geometry.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.h"

namespace quench::cuda {

Divisor divisor_of(int64_t size, std::string_view what) {
  const int value = checked_size(size, what);
  if (value == 0) return {.value = 0};
  // Rounded up, the multiplier is exact for every dividend below 2^31.
  const auto shift = static_cast<unsigned>(std::bit_width(value - 1U));
  return {value, static_cast<unsigned>(ceil_div(int64_t{1} << (31 + shift), value)), shift};
}

int64_t count_taps(const Geometry& geometry) {
  int64_t taps = 1;
  for (const SlidingAxis& axis : geometry.axes) taps = checked_multiply(taps, axis.kernel.value);
  return taps;
}

int64_t count_outputs(const Geometry& geometry) {
  int64_t outputs = geometry.batch;
  for (const SlidingAxis& axis : geometry.axes) {
    outputs = checked_multiply(outputs, axis.outputs.value);
  }
  return outputs;
}

int64_t extent_of(const SlidingAxis& axis) {
  return int64_t{axis.outputs.value - 1} * axis.stride +
         int64_t{axis.kernel.value - 1} * axis.dilation + 1;
}

bool is_padded(const Geometry& geometry) {
  return std::ranges::any_of(geometry.axes, [](const SlidingAxis& axis) {
    return axis.pad > 0 || extent_of(axis) - axis.pad > axis.size;
  });
}

int aligned_run(const Geometry& geometry, int64_t offset, int most) {
  if (geometry.channel_step != 1) return 1;
  int64_t run = std::gcd(std::gcd(most, offset), std::gcd(geometry.channels, geometry.batch_step));
  for (const SlidingAxis& axis : geometry.axes) run = std::gcd(run, axis.step);
  return static_cast<int>(run);
}

void describe_kernel(const Geometry& geometry, Config& config) {
  for (int i = 0; i < kSpatialAxes; ++i) {
    config.integer(fmt::format("kKernel{}", i), geometry.axes[i].kernel.value);
  }
}

}  // namespace quench::cuda
