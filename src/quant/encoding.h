// How a tensor is held in 8 bits at a static scale.
#pragma once

#include <algorithm>

#include "quench/tensor.h"

namespace quench {

struct Range {
  double low = 0;
  double high = 0;

  double largest() const { return std::max(-low, high); }
  Range clipped_at(double limit) const { return {std::max(low, -limit), std::min(high, limit)}; }
};

// q = quantize((x - shifts[c]) / factors[c], scale, zero_point) for channel c. The layers that read
// it take the factors into their weights, and the shifts into their biases.
struct Encoding {
  // u8 or e4m3
  DType dtype = DType::kU8;
  std::vector<float> shifts;
  std::vector<float> factors;
  float scale = 1;
  int zero_point = 0;

  // Of the shifted and divided channels with these ends. It holds zero.
  Range range_of(std::span<const float> low, std::span<const float> high) const;
  // Sets the scale and the zero point.
  void cover(const Range& range);
  // The values of a channel that are not clipped.
  Range limits(size_t channel) const;

  bool has_shifts() const {
    return std::ranges::any_of(shifts, [](float shift) { return shift != 0; });
  }
  bool has_factors() const {
    return std::ranges::any_of(factors, [](float factor) { return factor != 1; });
  }
};

}  // namespace quench
