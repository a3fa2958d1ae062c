// When a CPU runs a batch as several smaller ones, whose activations stay in a core's cache.
#pragma once

#include "plan/plan.h"

namespace quench {

struct Parts {
  // The symbol that is divided.
  std::string batch;
  int64_t count = 0;
  // Those of each part.
  Bindings sizes;
};

// None if it is best run whole, or must be. The threads have no say, so that results do not depend
// on them.
std::optional<Parts> parts_of(const Plan& plan, const Bindings& sizes);

}  // namespace quench
