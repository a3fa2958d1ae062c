// Running a kernel on memory beside which any access is a fault. In an arena, it would go unseen.
#pragma once

#include "plan/execution.h"

namespace quench {

// Runs the step on copies of its inputs, outputs and scratch memory: first on some that start at a
// guard page, and then on some that end at one.
void run_between_guard_pages(const StepRun& run, const BoundKernel& kernel);

}  // namespace quench
