// What a convolution with constant weights needs, beside its input, to run as a product.
#pragma once

#include "cuda/windows/sliding_step.h"

namespace quench::cuda {

// Whether its types and weights do.
bool suits_tensor_cores(const SlidingStep& step);

// The same convolution, with each `count` neighbouring groups as one whose other weights are zeros.
SlidingStep with_merged_groups(SlidingStep step, int count);

// The weights have a row for each column of the result. In it, each run of `joined_taps` taps takes
// `run_length` elements, and each tap in a run `tap_length`. What channels leave of those is zeros.
struct WeightRows {
  int64_t joined_taps = 1;
  int64_t tap_length = 0;
  int64_t run_length = 0;
};

class ConvolutionOperands {
 public:
  ConvolutionOperands(const SlidingStep& step, const WeightRows& form);

  // Takes sums of the input as it is stored, with its zero point for padding.
  const Functor& epilogue() const { return epilogue_; }
  // All that the candidate has.
  const std::vector<DerivedWeights>& derived() const { return derived_; }

  // In the input's type, or i8 for u8.
  Address weights(const StepCall& call) const;
  FunctorArguments arguments(const StepCall& call) const;

 private:
  Generated generated_;
  Functor epilogue_;
  // Unless the weights are the first of `derived_`.
  std::optional<Origin> stored_weights_;
  std::vector<DerivedWeights> derived_;
};

}  // namespace quench::cuda
