// Exporters compute some sizes in floats, as in floor(float(height) * 0.5).
#pragma once

#include <optional>

#include "ir/builder.h"

namespace quench {

// What casting a small float tensor to integers gives, if its elements are made from sizes by
// arithmetic that floats do exactly for sizes below 2^24.
std::optional<std::vector<Dim>> truncated_sizes(Value floats);

}  // namespace quench
