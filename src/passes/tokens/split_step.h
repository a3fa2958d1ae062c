// Lets one step of decoding serve pasts of many lengths at the same sizes.
#pragma once

#include "passes/tokens/decode.h"

namespace quench {

// `prelude` has the step's inputs, and computes what follows from the length and the positions
// alone, such as masks and rotations. It reads neither tokens nor pasts, and has all checks of the
// length.
//
// `main` has the step's outputs. Its inputs are the step's and then the prelude's outputs; those
// that only the prelude reads have a first axis of size 0 added, and just tell their sizes. Only
// attention reads along the past, so that may end in filler which the masks hide.
struct SplitStep {
  Graph prelude;
  Graph main;
  // For each output of the prelude, whether it is a mask whose last axis counts keys.
  std::vector<bool> is_mask;
};

// None if the step does anything else with the past's length.
std::optional<SplitStep> split_step(const Graph& step, const DecoderInputs& inputs);

}  // namespace quench
