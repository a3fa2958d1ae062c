#include "passes/widen_halves.h"

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/rebuild.h"

namespace quench {

Graph widen_halves(const Graph& graph) {
  const auto widen = [](Builder& b, const Node& node, std::span<const Value> operands) {
    const Value result = b.add(node.op, operands);
    return is_half(result.dtype()) ? cast(result, DType::kF32) : result;
  };
  return rebuild(graph, widen, [&](const GraphOutput& output, Value value) {
    return cast(value, graph.type(output.value).dtype);
  });
}

}  // namespace quench
