#include "passes/keep_batch_first.h"

#include <algorithm>

#include "ir/access.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "passes/arrangement.h"

namespace quench {
namespace {

constexpr size_t kQueriesKeysAndValues = 3;

// For each value, whether only views and elementwise ops lie between it and an attention.
std::vector<bool> find_feeders(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    std::span<const ValueId> inputs = node->inputs;
    if (is_any<Attention>(node->op)) {
      inputs = inputs.first(kQueriesKeysAndValues);
    } else if (!feeds[node->output] || !(is_view(node->op) || is_elementwise(node->op))) {
      continue;
    }
    for (const ValueId input : inputs) feeds[input] = true;
  }
  return feeds;
}

// Whether it is a product of an attention's result, perhaps with a bias.
bool is_projection(Value x) {
  x = beneath_views(x);
  if (x.is(ScalarOp::kAdd)) {
    const bool is_bias_first = plain_constant(beneath_views(x.operand(0))) != nullptr;
    x = beneath_views(x.operand(is_bias_first ? 1 : 0));
  }
  return x.as<MatMul>() != nullptr && beneath_views(x.operand(0)).as<Attention>() != nullptr;
}

// By views that only split axes until the last, which strides can follow through a slice.
Value readable_in_place(Value x) {
  const Graph& graph = x.builder().graph();
  const std::optional<Arrangement> found = Arrangement::of(x);
  if (!found || access_of(graph, x.id())) return x;
  const Value split = reshape(found->stored, found->factors);
  const Value direct = reshape(transpose(split, found->order), x.shape());
  return access_of(graph, direct.id()) ? direct : x;
}

// No value unless the rows of `x` are stored as they are, or with their two axes swapped.
Value product_in_stored_order(const Op& op, Value x, Value weights) {
  const std::optional<Arrangement> found = Arrangement::of(x);
  if (!found || weights.rank() != 2) return {};
  Builder& b = x.builder();
  if (!found->moves_elements()) return b.add(op, {shortened(x), weights});
  Extents order = found->order;
  std::swap(order[0], order[1]);
  if (!std::ranges::is_sorted(order) || order.size() != 2 + found->groups.back().size()) return {};
  const Value rows = reshape(found->stored, {found->factors[0], found->factors[1], x.dim(-1)});
  Shape shape = x.shape();
  shape.back() = weights.dim(1);
  return reshape(transpose(b.add(op, {rows, weights}), {1, 0, 2}), shape);
}

}  // namespace

Graph keep_batch_first(const Graph& graph) {
  const std::vector<bool> feeds = find_feeders(graph);
  return rebuild(graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
    if (is_any<Attention>(node.op)) {
      std::vector<Value> direct(operands.begin(), operands.end());
      for (Value& x : std::span(direct).first(kQueriesKeysAndValues)) x = readable_in_place(x);
      return b.add(node.op, direct);
    }
    if (is_any<MatMul>(node.op) &&
        (feeds[node.output] || beneath_views(operands[0]).as<Attention>() != nullptr))
      return product_in_stored_order(node.op, operands[0], operands[1]);
    // With one sample, only axes of size 1 change places.
    if (is_any<Transpose>(node.op) && is_projection(operands[0]))
      return shortened(b.add(node.op, operands));
    return Value();
  });
}

}  // namespace quench
