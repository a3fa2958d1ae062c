// What `--quant` can name.
#pragma once

#include <algorithm>

#include "quench/tensor.h"

namespace quench {

// Where the scale of a layer's activations comes from.
enum class Scaling {
  // They stay float.
  kNone,
  // At run time, for each row of a product or each sample of a convolution.
  kRunTime,
  // From calibration, for the whole tensor.
  kStatic,
};

struct Scheme {
  std::string_view name;
  // Of the weights: i8 or e4m3.
  DType dtype = DType::kI8;
  Scaling scaling = Scaling::kNone;
  // Weights have 4 bits in groups, where they can; the other layers are as the fields above say.
  bool is_4_bit = false;
};

inline constexpr Scheme kSchemes[] = {
    {"int8", DType::kI8, Scaling::kRunTime},        {"int8-static", DType::kI8, Scaling::kStatic},
    {"int8-weight", DType::kI8, Scaling::kNone},    {"fp8", DType::kE4M3, Scaling::kRunTime},
    {"fp8-static", DType::kE4M3, Scaling::kStatic}, {"int4", DType::kI8, Scaling::kRunTime, true},
};

// There must be one.
inline const Scheme& scheme_with(DType dtype, Scaling scaling) {
  return *std::ranges::find_if(kSchemes, [&](const Scheme& scheme) {
    return scheme.dtype == dtype && scheme.scaling == scaling;
  });
}

// The type of the activations that meet such weights.
constexpr DType activation_type(DType weights) {
  return weights == DType::kI8 ? DType::kU8 : weights;
}

}  // namespace quench
