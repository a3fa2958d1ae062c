// A convolution's constant weights, in the forms that products on tensor cores read.
#pragma once

#include "cuda/sliding_step.h"

namespace quench::cuda {

// A row for each column of the result. In it, each run of `joined_taps` taps takes `run_length`
// elements, and each tap in a run `tap_length`. What its channels leave of those is zeros.
struct WeightRows {
  DType dtype = DType::kF32;
  int64_t joined_taps = 1;
  int64_t tap_length = 0;
  int64_t run_length = 0;
};

// Gives their address. Unless the step's input is in that form, they join `derived`.
std::function<Address(const StepCall&)> weight_rows(const SlidingStep& step, const WeightRows& form,
                                                    std::vector<DerivedWeights>& derived);

// For each column, in i32, what the zero point adds to a sum of bytes as they are stored.
DerivedWeights zero_point_sums(const SlidingStep& step);

}  // namespace quench::cuda
