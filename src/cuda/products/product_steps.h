// What a product shares with those whose weights must first be brought into its form.
#pragma once

#include "cuda/addressing.h"
#include "cuda/products/matrices.h"

namespace quench::cuda {

std::vector<StepCandidate> product_steps(const StepRequest& request, const Matrices& matrices,
                                         const Generated& epilogue);

// With weights in the activations' type, which an earlier kernel has written.
Matrices widened(Matrices matrices);

// Puts `maker` ahead of `step`. Its one kernel writes those weights to the start of the workspace.
void take_weights_from(const StepCandidate& maker, const Matrices& matrices, StepCandidate& step);

}  // namespace quench::cuda
