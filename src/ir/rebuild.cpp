#include "ir/rebuild.h"

namespace quench {

Graph rebuild(const Graph& graph, const Translate& translate,
              const TranslateOutput& translate_output) {
  Builder b;
  b.inherit_facts(graph.checks, graph.ranges);
  std::vector<Value> translated(graph.values.size());
  std::vector<Value> operands;
  for (const Node& node : graph.nodes) {
    operands.clear();
    for (const ValueId input : node.inputs) operands.push_back(translated[input]);
    b.set_sources(node.sources);
    Value result = translate(b, node, operands);
    if (!result) result = b.add(node.op, operands);
    for (int i = 0; i < node.output_count; ++i) translated[node.output + i] = {b, result.id() + i};
  }
  for (const GraphOutput& output : graph.outputs) {
    const Value value = translated[output.value];
    b.set_sources(graph.producer(output.value).sources);
    b.output(output.name, translate_output ? translate_output(output, value) : value);
  }
  return b.finish();
}

}  // namespace quench
