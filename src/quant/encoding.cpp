#include "quant/encoding.h"

#include <cmath>
#include <limits>

#include "base/narrow_floats.h"
#include "ir/ops.h"

namespace quench {

Range Encoding::range_of(std::span<const float> low, std::span<const float> high) const {
  Range range;
  for (size_t k = 0; k < factors.size(); ++k) {
    range.low = std::min(range.low, (double{low[k]} - shifts[k]) / factors[k]);
    range.high = std::max(range.high, (double{high[k]} - shifts[k]) / factors[k]);
  }
  return range;
}

void Encoding::cover(const Range& range) {
  const bool is_integer = dtype == DType::kU8;
  const double step =
      is_integer ? (range.high - range.low) / 255 : range.largest() / Float8::kLargest;
  scale = static_cast<float>(
      std::clamp<double>(step, RowScale::kSmallest, std::numeric_limits<float>::max()));
  zero_point = is_integer ? static_cast<int>(std::min(std::round(-range.low / scale), 255.0)) : 0;
}

Range Encoding::limits(size_t channel) const {
  const double step = double{scale} * factors[channel];
  const Range steps = dtype == DType::kU8 ? Range{-0.5 - zero_point, 255.5 - zero_point}
                                          : Range{-Float8::kLargest, Float8::kLargest};
  return {steps.low * step + shifts[channel], steps.high * step + shifts[channel]};
}

}  // namespace quench
