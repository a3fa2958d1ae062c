// Runs the part of a decoder that depends on the length, on the host, so that a device can replay
// one recording for hundreds of tokens.
#pragma once

#include "passes/tokens/split_step.h"
#include "plan/runner.h"

namespace quench {

class Prelude {
 public:
  Prelude(const SplitStep& step, DecoderInputs inputs);

  // How long a past the device is to see in place of one of `length`, for one new token. Few values
  // occur.
  int64_t window_for(std::span<const Tensor> inputs, int64_t length) const;

  // From the step's inputs, those of SplitStep::main with the past filled up to `window`. They are
  // valid until the next call.
  std::vector<Tensor> main_inputs(std::span<const Tensor> inputs, int64_t window);

 private:
  std::vector<Extents> shapes_at(std::span<const Tensor> inputs, int64_t window) const;

  DecoderInputs inputs_;
  std::vector<bool> is_mask_;
  Plan plan_;
  Choices choices_;
  Runner runner_;
};

}  // namespace quench
