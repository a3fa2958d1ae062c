#include "passes/merge_products.h"

#include <algorithm>
#include <map>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/rebuild.h"
#include "passes/quantized/quantized_weights.h"

namespace quench {
namespace {

struct Projection {
  const Node* product = nullptr;
  Tensor weights;
  // For each column, if the weights are quantized.
  std::optional<Tensor> scales;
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

const Tensor* constant_beneath(const Graph& graph, ValueId value) {
  const auto* constant = graph.producer(graph.beneath_views(value)).as<Const>();
  return constant != nullptr && constant->layout.empty() ? &constant->stored : nullptr;
}

// For a product with a matrix of floats, or of bytes as close_quantization leaves it.
std::optional<Projection> projection_at(const Graph& graph, const Node& node) {
  if (node.as<MatMul>() == nullptr || graph.type(node.inputs[1]).rank() != 2) return std::nullopt;
  const Tensor* weights = plain_floats(graph, node.inputs[1]);
  std::optional<Tensor> scales;
  const Node& maker = graph.producer(node.inputs[1]);
  if (maker.as<Dequantize>() != nullptr && maker.as<Dequantize>()->blocks == Extents{0, 1}) {
    const Tensor* columns = plain_floats(graph, maker.inputs[1]);
    const Tensor* zero = constant_beneath(graph, maker.inputs[2]);
    if (columns == nullptr || zero == nullptr || to_doubles(*zero) != std::vector{0.0} ||
        graph.producer(maker.inputs[0]).as<Const>() == nullptr) {
      return std::nullopt;
    }
    weights = constant_beneath(graph, maker.inputs[0]);
    scales = *columns;
  }
  if (weights == nullptr) return std::nullopt;
  return Projection{&node, *weights, scales, Tensor(DType::kF32, {weights->shape()[1]}),
                    node.output};
}

// Siblings share their activations and the type of their weights.
using Family = std::pair<ValueId, DType>;

std::map<Family, std::vector<Projection>> find_projections(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<std::vector<const Node*>> users(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) users[input].push_back(&node);
  }
  std::map<Family, std::vector<Projection>> projections;
  for (const Node& node : graph.nodes) {
    std::optional<Projection> found = projection_at(graph, node);
    if (!found) continue;
    Projection& projection = *found;
    if (uses[node.output] == 1 && users[node.output].size() == 1) {
      if (const Tensor* bias = bias_added_by(graph, *users[node.output][0], node.output)) {
        projection.bias = bias->reshaped({bias->size()});
        projection.result = users[node.output][0]->output;
      }
    }
    const auto views = std::ranges::count_if(users[projection.result],
                                             [](const Node* user) { return is_view(user->op); });
    if (views == uses[projection.result])
      projections[{node.inputs[0], projection.weights.dtype()}].push_back(projection);
  }
  std::erase_if(projections, [](const auto& entry) { return entry.second.size() < 2; });
  return projections;
}

// The results of all, by the values that they replace.
void merge(Value x, std::span<const Projection> siblings, std::map<ValueId, Value>& results) {
  Builder& b = x.builder();
  std::vector<Tensor> weights;
  std::vector<Tensor> scales;
  std::vector<Tensor> biases;
  for (const Projection& sibling : siblings) {
    b.add_sources(sibling.product->sources);
    weights.push_back(sibling.weights);
    if (sibling.scales) scales.push_back(*sibling.scales);
    biases.push_back(sibling.bias);
  }
  const Tensor all = concatenate(weights, 1);
  const Value matrix =
      scales.empty()
          ? b.constant(all)
          : QuantizedWeights{all, concatenate(scales, 1), Tensor(all.dtype(), {1, 1})}.dequantized(
                b);
  const Value merged = matmul(x, matrix) + b.constant(concatenate(biases, 0));
  int64_t start = 0;
  for (const Projection& sibling : siblings) {
    results[sibling.result] = slice(merged, {x.rank() - 1, start, sibling.bias.size()});
    start += sibling.bias.size();
  }
}

}  // namespace

Graph merge_products(Graph graph) {
  std::map<const Node*, std::vector<Projection>> by_first;
  for (const auto& [family, siblings] : find_projections(graph))
    by_first[siblings[0].product] = siblings;
  std::map<ValueId, Value> results;
  return rebuild_consuming(
      graph, [&](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
        if (const auto family = by_first.find(&node); family != by_first.end()) {
          merge(operands[0], family->second, results);
          by_first.erase(family);
        }
        const auto result = results.find(node.output);
        return result != results.end() ? result->second : Value();
      });
}

}  // namespace quench
