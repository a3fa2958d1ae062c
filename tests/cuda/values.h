// Arrays as doubles, and as the bytes that a GPU holds.
#pragma once

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "base/dtype.h"

namespace quench::cuda {

using Values = std::vector<double>;

// Rounds to nearest, ties to even. The 8-bit types saturate.
std::vector<std::byte> encode(DType element, const Values& values);
Values decode(DType element, std::span<const std::byte> bytes);

// Normally distributed, then rounded to what the element can hold.
Values random_values(DType element, int64_t count, double deviation, int seed);

// Each actual value is within `tolerance` of one that rounds to it from the expected.
testing::AssertionResult agree(DType element, const Values& actual, const Values& expected,
                               double tolerance);

}  // namespace quench::cuda
