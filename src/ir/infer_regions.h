// The type rules of If and Loop.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace quench {

// Gives the symbol for each size that only a run can tell, in the order of the op's `symbols`.
// `wanted` is the one that the body uses for it, if any.
using NextSymbol = std::function<std::string(const std::string* wanted)>;

std::vector<Type> result_types(const If& op, std::span<const Type> operands,
                               const NextSymbol& next);
std::vector<Type> result_types(const Loop& op, std::span<const Type> operands,
                               const NextSymbol& next);

// With the op's own symbols.
std::vector<Type> infer_region(const If& op, std::span<const Type> operands);
std::vector<Type> infer_region(const Loop& op, std::span<const Type> operands,
                               std::vector<Check>& checks);

}  // namespace quench
