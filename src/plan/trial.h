#pragma once

#include "plan/runner.h"

namespace quench {

// One run in which `visit` runs each step. It is for made-up inputs, on which a model's loop may
// never end: the run is given up once its loops have repeated steps for a second.
void run_trial(Runner& runner, std::span<const Tensor> inputs, const StepHook& visit);

}  // namespace quench
