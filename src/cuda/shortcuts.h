// What a program's generated code may do more cheaply than its ops' definitions say.
#pragma once

#include "plan/backend.h"

namespace quench::cuda {

// Of one instruction's result, which is an f32.
struct Shortcuts {
  // All that depends on it is rounded to 16 bits or fewer, so it need not be exact.
  bool is_coarse = false;
  // It only gets a zero point and bounds, and is then cast to a byte.
  bool saturates = false;
  // It is an integer, or not finite.
  bool is_whole = false;
  // It is the same along a row, and has a normal float as its reciprocal, unless it is NaN.
  bool is_tame_divisor = false;
};

// For each instruction. A step without sums or row ops is exact, and so nothing in it is coarse.
std::vector<Shortcuts> find_shortcuts(const StepDefinition& step);

}  // namespace quench::cuda
