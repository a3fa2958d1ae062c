#include "passes/fusion/widening.h"

#include <algorithm>

#include "passes/fusion/fusion_groups.h"

namespace quench {
namespace {

// The cast, a zero point, a scale and a factor for each channel.
constexpr int kLongest = 4;

// For each value, its place in a widening from 1 on, or 0.
std::vector<int> find_places(const Graph& graph) {
  std::vector<int> places(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!is_any<Cast, Map>(node.op) || graph.type(node.output).dtype != DType::kF32) continue;
    std::vector<ValueId> varying = node.inputs;
    std::erase_if(varying, [&](ValueId input) {
      return graph.producer(graph.beneath_views(input)).as<Const>() != nullptr;
    });
    if (varying.size() != 1) continue;
    if (const auto* map = node.as<Map>()) {
      const bool is_cheap = map->op == ScalarOp::kAdd || map->op == ScalarOp::kSubtract ||
                            map->op == ScalarOp::kMultiply;
      const int before = places[varying[0]];
      if (is_cheap && before > 0 && before < kLongest) places[node.output] = before + 1;
    } else if (size_of(graph.type(varying[0]).dtype) < sizeof(float)) {
      places[node.output] = 1;
    }
  }
  return places;
}

bool renumbers_rows(const Graph& graph, const Node& node) {
  return node.as<Reshape>() != nullptr &&
         Space::of(graph.type(node.output).shape) == Space::of(graph.type(node.inputs[0]).shape);
}

}  // namespace

Widenings::Widenings(const Graph& graph) : graph_(graph), is_repeated_(graph.values.size()) {
  const std::vector<int> places = find_places(graph);
  std::vector<bool> needs_memory(graph.values.size());
  for (const GraphOutput& output : graph.outputs) needs_memory[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool reads_memory = is_view(node->op)
                                  ? needs_memory[node->output] || !renumbers_rows(graph, *node)
                                  : !reads_in_program(node->op);
    for (const ValueId input : node->inputs)
      needs_memory[input] = needs_memory[input] || reads_memory;
    if (node->output_count == 1)
      is_repeated_[node->output] = places[node->output] > 0 && !needs_memory[node->output];
  }
}

const Node* Widenings::repeated_behind(ValueId value) const {
  const ValueId base = graph_.beneath_views(value);
  return is_repeated_[base] ? &graph_.producer(base) : nullptr;
}

std::vector<ValueId> Widenings::values_read(const Node& node) const {
  std::vector<ValueId> values;
  for (const ValueId input : node.inputs) {
    const Node* repeated = repeated_behind(input);
    const std::vector<ValueId> more =
        repeated != nullptr ? values_read(*repeated) : std::vector{input};
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

void Widenings::append(const Node& node, std::vector<const Node*>& nodes) const {
  for (const ValueId input : node.inputs) {
    const Node* repeated = repeated_behind(input);
    if (repeated != nullptr && std::ranges::find(nodes, repeated) == nodes.end())
      append(*repeated, nodes);
  }
  nodes.push_back(&node);
}

std::vector<const Node*> Widenings::with_repeated(std::span<const Node* const> nodes) const {
  std::vector<const Node*> all;
  for (const Node* node : nodes) append(*node, all);
  return all;
}

}  // namespace quench
