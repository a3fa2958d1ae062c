// The tuner for a plan with an accelerator, whose candidates cost far more to compile than to time.
#pragma once

#include "tune/tuner.h"

namespace quench {

// Candidates are compiled in the order of their rank while there is time. Each is then checked
// against the default and timed in a real run, at the first step of its kind.
TuningResult tune_on_device(const Plan& plan, std::span<const Tensor> inputs,
                            const TuningOptions& options);

}  // namespace quench
