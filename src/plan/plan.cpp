#include "plan/plan.h"

#include "base/hash.h"
#include "ir/text.h"

namespace quench {
namespace {

Step make_step(const Graph& graph, size_t index, const Backend& backend) {
  const Node& node = graph.nodes[index];
  const std::shared_ptr<const Graph>& body = node.as<Fused>()->body;
  auto definition = std::make_shared<StepDefinition>(StepDefinition{body, program_of(*body), {}});
  for (const ValueId input : node.inputs) {
    const auto* constant = graph.producer(input).as<Const>();
    definition->constants.push_back(constant != nullptr ? std::optional(*constant) : std::nullopt);
  }
  return {index, definition, backend.candidates(definition),
          hash_text(print(*body, {.sources = false}).text)};
}

}  // namespace

Plan make_plan(Graph fused, const Backend& backend) {
  Plan plan = {std::move(fused), {}, {}, backend.machine()};
  const Graph& graph = plan.graph;
  plan.last_use.resize(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (node.as<Fused>() == nullptr) continue;
    for (const ValueId input : node.inputs) plan.last_use[input] = plan.steps.size();
    plan.steps.push_back(make_step(graph, index, backend));
  }
  for (const GraphOutput& output : graph.outputs) {
    plan.last_use[graph.beneath_views(output.value)] = plan.steps.size();
  }
  return plan;
}

}  // namespace quench
