// A fused graph as a list of steps. A plan is immutable, and holds no memory for a run.
#pragma once

#include "plan/backend.h"

namespace quench {

struct Step {
  // The index of its Fused node.
  size_t node = 0;
  std::shared_ptr<const StepDefinition> definition;
  std::vector<Candidate> candidates;
  // Equal for steps that differ only in their inputs' values.
  uint64_t hash = 0;
};

struct Plan {
  Graph graph;
  std::vector<Step> steps;
  // For each value that a step computes, the last step that needs it; steps.size() for outputs.
  std::vector<size_t> last_use;
  std::string machine;

  const Node& node(const Step& step) const { return graph.nodes[step.node]; }
};

Plan make_plan(Graph fused, const Backend& backend);

}  // namespace quench
