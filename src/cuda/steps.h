// The candidates for each kind of step, as step_candidates() describes them.
#pragma once

#include "cuda/step.h"

namespace quench::cuda {

std::vector<StepCandidate> product_steps(const StepRequest& request);
std::vector<StepCandidate> nibble_steps(const StepRequest& request);
// For an Attention or a RaggedAttention.
std::vector<StepCandidate> attention_steps(const StepRequest& request);
std::vector<StepCandidate> resample_steps(const StepRequest& request);
// For a Conv or a Pool. A MatMul by one matrix counts as a convolution with one tap, which lets its
// rows lie along up to four axes.
std::vector<StepCandidate> sliding_steps(const StepRequest& request);

// Fails unless the operand's elements all lie within its input.
BoundAccess bound_access(const Operand& operand, const Bindings& sizes);

}  // namespace quench::cuda
