// The stage of compile() that calibrates and quantizes.
#pragma once

#include "lower/target.h"
#include "passes/pipeline.h"
#include "quench/compile.h"

namespace quench {

// Fails on a scheme, or a mix of flags about it, that makes no sense.
void check_quant_options(const CompileOptions& options);

// `backend` runs the float model.
void quantize(Pipeline& pipeline, const Target& target, const Backend& backend,
              const CompileOptions& options, CompileReport& report);

}  // namespace quench
