// The stage of compile() that calibrates and quantizes.
#pragma once

#include "api/quant_options.h"
#include "lower/target.h"
#include "passes/pipeline.h"
#include "quench/compile.h"

namespace quench {

// `backend` runs the float model. Without a scheme, this only reports what came quantized.
void quantize(Pipeline& pipeline, const Target& target, const Backend& backend,
              const CompileOptions& options, CompileReport& report);

}  // namespace quench
