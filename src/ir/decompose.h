// The composites, written in primitives. This is their definition: the reference evaluator runs it,
// and so does a back end that has no kernel of its own for one.
#pragma once

#include "ir/builder.h"

namespace quench {

// No value if `op` is a primitive. The result may hold simpler composites.
Value decompose(const Op& op, std::span<const Value> operands);

}  // namespace quench
