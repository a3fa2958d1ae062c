// Rotary position embeddings.
#pragma once

#include "passes/rules.h"

namespace quench {

// x * cos + concat(-x2, x1) * sin, where x1 and x2 are the halves of x, as one step: it reads the
// halves a second time, swapped by a view, and the signs go into the sines that all layers share.
Rewrite rotate_in_one_step(const Match& m);

}  // namespace quench
