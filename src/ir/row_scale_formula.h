// RowScale in a few ops of f32, for other runtimes.
#pragma once

#include "ir/builder.h"

namespace quench {

// For a matrix. It differs from the definition by rounding. The exporter writes it, and a model
// that holds exactly these nodes gets its RowScale back.
Value row_scale_formula(const RowScale& op, Value rows);

}  // namespace quench
