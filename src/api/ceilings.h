// The most that a model's device can do.
#pragma once

#include <set>

#include "api/model_state.h"
#include "quench/profile.h"

namespace quench {

// What its product multiplies in on that device, as Ceilings names it. Empty if it has none, or one
// without a ceiling.
std::string arithmetic_of(const Model& model, const Step& step);

Ceilings measure_ceilings(const Model& model, const std::set<std::string>& arithmetics,
                          int threads);

}  // namespace quench
