// Arithmetic on sizes that come from files.
#pragma once

#include <cstdint>
#include <span>

#include "base/fail.h"

namespace quench {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail(ErrorCode::kInvalidModel, "the size {} + {} does not fit in 64 bits", a, b);
  }
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorCode::kInvalidModel, "the size {} x {} does not fit in 64 bits", a, b);
  }
  return product;
}

// Fails on negative extents, and on counts whose size in bytes could overflow.
int64_t element_count(std::span<const int64_t> extents);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace quench
