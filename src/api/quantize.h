// The stage of compile() that calibrates and quantizes.
#pragma once

#include "api/quant_options.h"
#include "lower/target.h"
#include "passes/pipeline.h"
#include "quench/compile.h"

namespace quench {

// `backend` runs the float model. Without a scheme, this only reports what came quantized.
// `example` has the sizes of a typical call; those that it lacks are added from a calibration
// sample.
void quantize(Pipeline& pipeline, const Target& target, const Backend& backend,
              const CompileOptions& options, Bindings& example, CompileReport& report);

// Saves the statistics that quantize() would.
void only_calibrate(const Graph& graph, const Backend& backend, const CompileOptions& options);

}  // namespace quench
