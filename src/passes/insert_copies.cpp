#include "passes/insert_copies.h"

#include "ir/access.h"
#include "ir/compose.h"
#include "ir/rebuild.h"

namespace quench {

Graph insert_copies(const Graph& graph) {
  const auto copy_for_view = [](Builder& b, const Node& node, std::span<const Value> operands) {
    const Value result = b.add(node.op, operands);
    if (!is_view(result.node().op) || access_of(b.graph(), result.id())) return result;
    return b.add(node.op, {map(ScalarOp::kCopy, operands[0])});
  };
  return rebuild(graph, copy_for_view, [](const GraphOutput& /*output*/, Value value) {
    const Op& op = (value.as<Reshape>() != nullptr ? value.operand(0) : value).node().op;
    return is_view(op) || is_source(op) ? map(ScalarOp::kCopy, value) : value;
  });
}

}  // namespace quench
