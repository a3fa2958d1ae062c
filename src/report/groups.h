// A profile's steps, by kind and by module.
#pragma once

#include "quench/profile.h"

namespace quench::report {

// Fills in the steps' sum and shares, the kinds and the modules.
void add_groups(Profile& profile);

// Its first module, or else its first node.
std::string title_of(const StepInfo& step);

}  // namespace quench::report
