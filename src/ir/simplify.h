#pragma once

#include "ir/builder.h"

namespace quench {

// A simpler value for a node that is about to be added, or no value. The rules look one node deep.
// They merge views, drop identities, and move broadcasts outward so that less is computed.
Value simplify(const Op& op, std::span<const Value> operands, const Type& type);

}  // namespace quench
