// How a product on tensor cores reads a convolution's input in place of rows.
#pragma once

#include <optional>

#include "cuda/windows/geometry.h"

namespace quench::cuda {

// A row for each output. It has `tap_bytes` for each tap: the channels there, then zeros. The
// channels are dense, all steps are positive multiples of 16 bytes, and the input has at most 2^35.
struct Patches {
  Geometry geometry;
  int spatial = 0;
  // A multiple of 32.
  int tap_bytes = 0;
  // If there are several, a column reads only its group's channels, which fill `tap_bytes`.
  int groups = 1;
};

// The `tap_bytes` with which that many bytes of channels are fetched fastest.
int64_t padded_tap_bytes(int64_t channel_bytes);

// The length of the lines that Hopper's copy engine fetches for them.
int panel_bytes(const std::optional<Patches>& patches);

// Whether each kind of product can take that geometry.
bool suits_mma(const Geometry& geometry);
bool suits_wgmma(const Geometry& geometry, int spatial);

// Whether a tile of that width, in a product of `columns`, reads one group's channels.
bool stays_in_group(const std::optional<Patches>& patches, int64_t columns, int width);

// Adds what the product templates need to know of their activations.
void describe_activations(const std::optional<Patches>& patches, DType element, Config& config);

}  // namespace quench::cuda
