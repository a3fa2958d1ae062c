#include "passes/activations.h"

#include <algorithm>

#include "passes/fusion/fusion_groups.h"

namespace quench {
namespace {

// A smaller table is not an embedding.
constexpr int64_t kSmallestTableSide = 16;

// How many of a node's first operands carry activations. The others are masks, grids, boxes and
// scales.
size_t data_operands(const Node& node) {
  if (is_any<Attention>(node.op)) return 3;
  const bool has_one = is_any<Host, Resample, Gather, Quantize, Dequantize>(node.op);
  return std::min(node.inputs.size(), has_one ? size_t{1} : SIZE_MAX);
}

// Dequantize(q), perhaps times constant factors: its readers load q.
bool is_widened(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  const auto* map = node.as<Map>();
  if (map == nullptr || map->op != ScalarOp::kMultiply) return is_any<Dequantize>(node.op);
  return is_any<Dequantize>(graph.producer(node.inputs[0]).op) &&
         is_any<Const>(graph.producer(graph.beneath_views(node.inputs[1])).op);
}

}  // namespace

bool is_layer(const Graph& graph, const Node& node) {
  if (!is_any<MatMul, Conv, Attention, Gather>(node.op) ||
      graph.type(node.output).dtype != DType::kF32)
    return false;
  if (is_any<MatMul>(node.op)) return graph.type(node.inputs[0]).shape.back() != 1;
  if (!is_any<Gather>(node.op)) return true;
  const auto* table = graph.producer(node.inputs[0]).as<Const>();
  const Shape& shape = graph.type(node.inputs[0]).shape;
  return table != nullptr && table->layout.empty() && shape.size() == 2 &&
         std::min(shape[0].constant(), shape[1].constant()) >= kSmallestTableSide;
}

Activations::Activations(const Graph& graph)
    : graph_(graph),
      follows_layer_(graph.values.size()),
      precedes_layer_(graph.values.size()),
      precedes_convolution_(graph.values.size()),
      is_operand_(graph.values.size()),
      step_of_(graph.values.size(), -1) {
  trace_from_layers();
  trace_to_layers();
  for (const std::vector<const Node*>& group : fusion_groups(graph)) {
    for (const Node* node : group)
      step_of_[node->output] = static_cast<int>(step_has_softmax_.size());
    step_has_softmax_.push_back(
        std::ranges::any_of(group, [](const Node* node) { return is_any<Softmax>(node->op); }));
  }
}

void Activations::trace_from_layers() {
  for (const Node& node : graph_.nodes) {
    const bool follows =
        is_layer(graph_, node) || is_any<Dequantize>(node.op) ||
        std::ranges::any_of(node.inputs, [&](ValueId input) { return follows_layer_[input]; });
    for (ValueId value = node.output; value < node.output + node.output_count; ++value)
      follows_layer_[value] = follows && graph_.type(value).dtype == DType::kF32;
  }
}

void Activations::trace_to_layers() {
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    if (node->output_count != 1) continue;
    const bool multiplies = is_layer(graph_, *node) && !is_any<Gather>(node->op);
    const bool is_on_path =
        precedes_layer_[node->output] && (graph_.type(node->output).dtype == DType::kF32 ||
                                          is_any<Quantize>(node->op) || is_view(node->op));
    for (const ValueId input : std::span(node->inputs).first(data_operands(*node))) {
      if (multiplies || is_on_path) precedes_layer_[input] = true;
      if (is_any<Conv>(node->op) || precedes_convolution_[node->output])
        precedes_convolution_[input] = true;
      if (multiplies) is_operand_[graph_.beneath_views(input)] = true;
    }
  }
}

bool Activations::is_loaded(const Node& reader, size_t operand) const {
  const auto* pool = reader.as<Pool>();
  const bool can_widen = pool != nullptr ? pool->op == ScalarOp::kMax
                                         : !is_view(reader.op) && reads_in_program(reader.op);
  const ValueId value = graph_.beneath_views(reader.inputs[operand]);
  if (!can_widen || operand >= data_operands(reader) || !follows_layer_[value] ||
      !precedes_layer_[value])
    return false;
  const Op& producer = graph_.producer(value).op;
  const bool is_computed =
      !is_barrier(producer) && !is_any<Host>(producer) && !is_widened(graph_, value);
  const int step = step_of_[reader.output];
  return is_computed && Space::of(graph_.type(value).shape).columns != 1 && step >= 0 &&
         step != step_of_[value] && !step_has_softmax_[step];
}

}  // namespace quench
