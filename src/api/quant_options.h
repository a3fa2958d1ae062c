// The flags of compile() that are about quantizing.
#pragma once

#include "quant/calibration/ranges.h"
#include "quant/scheme.h"
#include "quench/compile.h"

namespace quench {

inline bool wants_quantizing(const CompileOptions& options) {
  return options.quant != "none" || !options.recipe.empty();
}

// None unless `quant` names one for all layers.
std::optional<Scheme> scheme_of(const CompileOptions& options);
RangeMethod range_method_of(const CompileOptions& options);

inline bool has_statistics(const CompileOptions& options) {
  return options.calib || !options.stats.empty();
}

// Fails on a scheme, or a mix of flags about it, that makes no sense.
void check_quant_options(const CompileOptions& options);

}  // namespace quench
