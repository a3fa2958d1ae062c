#include "cuda/windows/patches.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "cuda/tensor_map.h"

namespace quench::cuda {

int64_t padded_tap_bytes(int64_t channel_bytes) {
  // A short line takes the copy engine almost as long as a whole one.
  for (const int line : {kLineBytes, kLineBytes / 2}) {
    const int64_t padded = round_up(channel_bytes, line);
    if (3 * padded <= 4 * round_up(channel_bytes, 32)) return padded;
  }
  return round_up(channel_bytes, 32);
}

int panel_bytes(const std::optional<Patches>& patches) {
  return patches ? std::gcd(patches->tap_bytes, kLineBytes) : kLineBytes;
}

bool suits_mma(const Geometry& geometry) {
  int64_t mask_bits = 0;
  for (const SlidingAxis& axis : geometry.axes) mask_bits += axis.kernel.value;
  return mask_bits <= 32 || !is_padded(geometry);
}

bool suits_wgmma(const Geometry& geometry, int spatial) {
  // The axes share 16 bits for each corner of the box, and for a tap's offsets.
  const int64_t half = int64_t{1} << (16 / spatial - 1);
  const auto fits = [&](int64_t corner) { return corner >= -half && corner < half; };
  return std::ranges::all_of(geometry.axes, [&](const SlidingAxis& axis) {
    return axis.stride <= 8 && fits(-axis.pad) && fits(upper_corner(axis)) &&
           int64_t{axis.kernel.value - 1} * axis.dilation < 2 * half;
  });
}

bool stays_in_group(const std::optional<Patches>& patches, int64_t columns, int width) {
  return !patches || patches->groups == 1 || columns / patches->groups % width == 0;
}

void describe_activations(const std::optional<Patches>& patches, DType element, Config& config) {
  config.flag("kHasPatches", patches.has_value()).integer("kPanelBytes", panel_bytes(patches));
  if (!patches) return;
  config.integer("kSpatial", patches->spatial)
      .integer("kTapBytes", patches->tap_bytes)
      .integer("kGroups", patches->groups)
      .integer("kChannelBytes",
               int64_t{patches->geometry.channels} / patches->groups * bytes_of(element));
  describe_kernel(patches->geometry, config);
}

}  // namespace quench::cuda
