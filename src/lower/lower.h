#pragma once

#include "passes/pipeline.h"
#include "plan/plan.h"

namespace quench {

// Gives weights the layout that `backend` reads. A file holds the graph as it is after this.
void pack_for(const Backend& backend, Pipeline& pipeline);

// From a frozen and perhaps quantized graph to steps. Weights that are packed already are not
// copied.
Plan lower(Graph graph, const Backend& backend, const PassObserver& observer = {});

}  // namespace quench
