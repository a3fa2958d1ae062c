#include "passes/expose_products.h"

#include "ir/compose.h"
#include "ir/decompose.h"
#include "ir/match.h"
#include "ir/rebuild.h"

namespace quench {
namespace {

// w x  ->  (x' w')'
Value with_weights_on_the_right(Value left, Value x) {
  const Value weights = beneath_broadcast(left);
  const bool is_one_matrix = product(weights.shape()) == left.dim(-2) * left.dim(-1);
  if (plain_constant(weights) == nullptr || !is_one_matrix || left.dtype() != x.dtype() ||
      left.rank() != x.rank() || plain_constant(beneath_views(x)) != nullptr) {
    return {};
  }
  const Value matrix = reshape(weights, {left.dim(-2), left.dim(-1)});
  return swap_last_axes(matmul(swap_last_axes(x), swap_last_axes(matrix)));
}

}  // namespace

Graph expose_products(const Graph& graph) {
  return rebuild(graph, [](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
    if (node.as<Conv>() != nullptr) return decompose(node.op, operands);
    if (node.as<MatMul>() != nullptr) return with_weights_on_the_right(operands[0], operands[1]);
    return Value();
  });
}

}  // namespace quench
