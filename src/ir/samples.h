// Whether a graph computes each sample of a batch from that sample alone.
#pragma once

#include "ir/graph.h"

namespace quench {

// True only if every output, and every input whose shape has the symbol `batch`, holds its samples
// one after another, and a run on some of the samples gives just their share of the outputs.
bool keeps_samples_apart(const Graph& graph, const std::string& batch);

}  // namespace quench
