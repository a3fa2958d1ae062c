// A copy of a convolution's input, for when tensor cores cannot fetch it where it lies: its
// channels are apart or not a multiple of 16 bytes, or its padding is not zero.
#pragma once

#include "cuda/windows/sliding_step.h"

namespace quench::cuda {

struct PaddedInput {
  // Of the copy, which needs no padding. Unless dilated or in groups, the taps along the innermost
  // axis have become one, with all their channels: three taps of five channels then take one fetch.
  Geometry geometry;
  // How many taps have become one, and the channels that each of them has in the copy.
  int joined_taps = 1;
  int channels = 0;
  size_t bytes = 0;
  Source source;
  std::function<Launch(Address from, Address to)> prepare;
};

// Nothing if the copy would be too large.
std::optional<PaddedInput> padded_input_of(const SlidingStep& step);

}  // namespace quench::cuda
