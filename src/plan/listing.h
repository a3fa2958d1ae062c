// A plan as text, for people. Values are numbered as in its graph.
#pragma once

#include "plan/plan.h"

namespace quench {

// Each step's operands with their strides, and its straight-line program.
std::string list_programs(const Plan& plan);

// Each buffer's place, size and lifetime. `sizes` has every symbol.
std::string list_memory(const Plan& plan, const Bindings& sizes);

}  // namespace quench
