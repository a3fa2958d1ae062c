// The tuner for a plan with an accelerator, whose candidates cost far more to compile than to time.
#pragma once

#include "tune/tuner.h"

namespace quench {

// For each set of inputs; any but the first is dropped if it fails, as for lack of memory.
// Candidates are compiled while there is time, those that promise the most first. Each is then
// checked against the default and timed in a real run, at the first step of its kind.
TuningResult tune_on_device(const Plan& plan, std::span<const std::vector<Tensor>> input_sets,
                            const TuningOptions& options);

}  // namespace quench
