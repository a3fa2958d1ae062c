#pragma once

#include "ir/builder.h"

namespace quench {

// The Const or FromDims that a node about to be added amounts to, or no value.
// Folding never expands: broadcasts, dequantized weights and other large results stay nodes.
Value fold(Builder& b, const Op& op, std::span<const Value> operands, const Type& type);

}  // namespace quench
