// The elements of small integer tensors as Dims, even where only a run can tell them.
#pragma once

#include "ir/builder.h"

namespace quench {

// Run-time values are clamped to this, so that "no limit" can be computed with.
inline constexpr int64_t kLargestRunTimeSize = int64_t{1} << 40;

// For elements that must not be negative. Each that does not follow from constants and shapes
// becomes a symbol, and fails the run if it is negative.
Shape sizes_in(Value value);

// For elements of either sign. Each that is unknown becomes the difference of two symbols.
std::vector<Dim> integers_in(Value value);

}  // namespace quench
