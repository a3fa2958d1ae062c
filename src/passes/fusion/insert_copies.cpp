#include "passes/fusion/insert_copies.h"

#include "ir/access.h"
#include "ir/compose.h"
#include "ir/rebuild.h"

namespace quench {
namespace {

const Op& beneath_reshape(Value value) {
  return (value.as<Reshape>() != nullptr ? value.operand(0) : value).node().op;
}

Value copy(Value value) { return map(ScalarOp::kCopy, value); }

Value with_copied_operands(Builder& b, const Node& node, std::span<const Value> operands) {
  if (is_barrier(node.op) || node.as<Host>() != nullptr) {
    std::vector<Value> dense;
    for (const Value x : operands) dense.push_back(is_view(beneath_reshape(x)) ? copy(x) : x);
    return b.add(node.op, dense);
  }
  const Value result = b.add(node.op, operands);
  if (!is_view(result.node().op) || access_of(b.graph(), result.id())) return result;
  return b.add(node.op, {copy(operands[0])});
}

}  // namespace

Graph insert_copies(const Graph& graph) {
  return rebuild(graph, with_copied_operands, [](const GraphOutput& /*output*/, Value value) {
    const Op& op = beneath_reshape(value);
    return is_view(op) || is_source(op) ? copy(value) : value;
  });
}

}  // namespace quench
