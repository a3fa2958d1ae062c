#include "passes/widen_halves.h"

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/rebuild.h"

namespace quench {

Graph widen_halves(const Graph& graph) {
  const auto widen = [&](Builder& b, const Node& node, std::span<const Value> operands) {
    std::vector<Value> converted;
    for (const Value operand : operands) {
      // A region's body keeps its inputs' types, as any graph does.
      const DType own = graph.type(node.inputs[converted.size()]).dtype;
      converted.push_back(cast(operand, is_half(own) && !is_barrier(node.op) ? DType::kF32 : own));
    }
    return b.add(node.op, converted);
  };
  return rebuild(graph, widen, [&](const GraphOutput& output, Value value) {
    return cast(value, graph.type(output.value).dtype);
  });
}

}  // namespace quench
