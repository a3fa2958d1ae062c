// Quantizes the layers in the branches of a graph's Ifs. Calibration watches only the graph itself,
// so they are quantized without data.
#pragma once

#include "api/job.h"
#include "quant/quantization.h"

namespace quench {

// By the address of a branch.
using QuantizedBranches = std::map<const Graph*, Quantization>;

// Of nested branches too, but of none that is inside a loop.
std::vector<Layer> find_layers_in_branches(const Graph& graph);

// There is a scheme for each of those layers, or null for one that a recipe leaves float. Adds the
// layers to the job's report.
QuantizedBranches quantize_branches(const Graph& graph, std::span<const Scheme* const> schemes,
                                    Job& job);

}  // namespace quench
