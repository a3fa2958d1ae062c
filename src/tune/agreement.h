// Whether two kernels computed the same step.
#pragma once

#include <optional>

#include "quench/tensor.h"

namespace quench {

enum class Tolerance {
  // Finite floats to 80 dB; anything else exactly.
  kOrderOfSums,
  // Tensor cores and libraries round operands and partial sums, which flips the last place of a
  // narrow result.
  kDeviceRounding,
};

// None if they agree; otherwise where and by how much they differ.
std::optional<std::string> disagreement(std::span<const Tensor> results,
                                        std::span<const Tensor> expected, Tolerance tolerance);

}  // namespace quench
