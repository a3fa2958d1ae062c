// The sizes for which a model's kernels are chosen, and compiled ahead.
#pragma once

#include "api/model_state.h"
#include "quench/compile.h"

namespace quench {

// `graph` is the file's, and `seconds_spent` those that compiling has taken so far.
Choices tune_plan(const Graph& graph, const Plan& plan, const Bindings& example,
                  const CompileOptions& options, double seconds_spent, CompileReport& report);

// Those that runs at the sizes of tuning use. None for the CPU, or if there is no compiler.
std::vector<KernelImage> kernels_to_store(const Model& model);

}  // namespace quench
