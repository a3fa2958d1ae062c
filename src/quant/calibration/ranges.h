// The classic rules for where to clip a tensor. They look at its values alone.
#pragma once

#include "quant/calibration/distribution.h"

namespace quench {

enum class RangeMethod { kAuto, kMinMax, kPercentile, kEntropy, kMse };

// In the order of RangeMethod.
inline constexpr std::string_view kRangeMethodNames[] = {"auto", "minmax", "percentile", "entropy",
                                                         "mse"};

// Of the values after the encoding's shifts and factors. kAuto gives them all, as kMinMax does.
Range range_by(RangeMethod method, const Distribution& values, const Encoding& encoding);

}  // namespace quench
