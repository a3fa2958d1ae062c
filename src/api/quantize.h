// The stage of compile() that calibrates and quantizes.
#pragma once

#include "api/job.h"

namespace quench {

// Without a scheme, this only reports what came quantized. Sizes that the job's example lacks are
// added from a calibration sample.
void quantize(Pipeline& pipeline, Job& job);

// Saves the statistics that quantize() would.
void only_calibrate(const Graph& graph, const Target& target, const Backend& exact,
                    const CompileOptions& options);

}  // namespace quench
