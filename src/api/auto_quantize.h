// --quant auto.
#pragma once

#include "api/job.h"
#include "quant/quantization.h"

namespace quench {

// Shares out the samples, calibrates, and searches. It reports all but the totals of the layers.
Quantization search_schemes(const Graph& graph, Job& job);

}  // namespace quench
