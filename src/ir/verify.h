#pragma once

#include "ir/graph.h"

namespace quench {

// Fails unless operands come before their users, every type is the one its op gives, inputs and
// outputs have distinct names, and each symbol is the size of some input or is defined, once, by a
// barrier ahead of its uses.
void verify(const Graph& graph);

}  // namespace quench
