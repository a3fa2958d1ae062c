#include "passes/merge_products.h"

#include <algorithm>
#include <map>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/rebuild.h"

namespace quench {
namespace {

struct Projection {
  const Node* product = nullptr;
  Tensor weights;
  Tensor bias;
  // The product, or the addition of its bias.
  ValueId result = 0;
};

const Tensor* plain_floats(const Graph& graph, ValueId value) {
  const auto* constant = graph.producer(value).as<Const>();
  const bool is_plain = constant != nullptr && constant->layout.empty();
  return is_plain && constant->stored.dtype() == DType::kF32 ? &constant->stored : nullptr;
}

// What `user` adds to each row of `product`, if that is what it does.
const Tensor* bias_added_by(const Graph& graph, const Node& user, ValueId product) {
  if (user.as<Map>() == nullptr || user.as<Map>()->op != ScalarOp::kAdd) return nullptr;
  ValueId other = user.inputs[user.inputs[0] == product ? 1 : 0];
  if (graph.producer(other).as<Broadcast>() != nullptr) other = graph.producer(other).inputs[0];
  const Tensor* bias = plain_floats(graph, other);
  const bool is_one_row = bias != nullptr && bias->size() == bias->shape().back() &&
                          graph.type(product).shape.back() == bias->size();
  return is_one_row ? bias : nullptr;
}

// By their activations.
std::map<ValueId, std::vector<Projection>> find_projections(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<std::vector<const Node*>> users(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) users[input].push_back(&node);
  }
  std::map<ValueId, std::vector<Projection>> projections;
  for (const Node& node : graph.nodes) {
    const Tensor* weights =
        node.as<MatMul>() != nullptr ? plain_floats(graph, node.inputs[1]) : nullptr;
    if (weights == nullptr || weights->rank() != 2) continue;
    const Extents row = {weights->shape()[1]};
    Projection projection = {&node, *weights, Tensor(DType::kF32, row), node.output};
    if (uses[node.output] == 1 && users[node.output].size() == 1) {
      if (const Tensor* bias = bias_added_by(graph, *users[node.output][0], node.output)) {
        projection.bias = bias->reshaped(row);
        projection.result = users[node.output][0]->output;
      }
    }
    const auto views = std::ranges::count_if(users[projection.result],
                                             [](const Node* user) { return is_view(user->op); });
    if (views == uses[projection.result]) projections[node.inputs[0]].push_back(projection);
  }
  std::erase_if(projections, [](const auto& entry) { return entry.second.size() < 2; });
  return projections;
}

// The results of all, by the values that they replace.
void merge(Value x, std::span<const Projection> siblings, std::map<ValueId, Value>& results) {
  Builder& b = x.builder();
  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  for (const Projection& sibling : siblings) {
    b.add_sources(sibling.product->sources);
    weights.push_back(sibling.weights);
    biases.push_back(sibling.bias);
  }
  const Value merged =
      matmul(x, b.constant(concatenate(weights, 1))) + b.constant(concatenate(biases, 0));
  int64_t start = 0;
  for (const Projection& sibling : siblings) {
    results[sibling.result] = slice(merged, {x.rank() - 1, start, sibling.bias.size()});
    start += sibling.bias.size();
  }
}

}  // namespace

Graph merge_products(const Graph& graph) {
  const auto projections = find_projections(graph);
  std::map<ValueId, Value> results;
  return rebuild(graph, [&](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
    const auto siblings =
        node.as<MatMul>() != nullptr ? projections.find(node.inputs[0]) : projections.end();
    if (siblings != projections.end() && siblings->second[0].product == &node) {
      merge(operands[0], siblings->second, results);
    }
    const auto result = results.find(node.output);
    return result != results.end() ? result->second : Value();
  });
}

}  // namespace quench
