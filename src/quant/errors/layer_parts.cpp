#include "quant/errors/layer_parts.h"

#include <algorithm>

#include "base/arrays.h"
#include "ir/evaluate.h"
#include "quant/columns.h"

namespace quench {
namespace {

using enum ScalarOp;

bool is_constant(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (node.as<Const>() != nullptr) return true;
  return (is_view(node.op) || is_any<Cast, Dequantize>(node.op)) &&
         static_extents(graph.type(value).shape) &&
         std::ranges::all_of(node.inputs, [&](ValueId input) { return is_constant(graph, input); });
}

Tensor constant_at(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (node.as<Const>() != nullptr) return node.as<Const>()->plain();
  std::vector<Tensor> operands;
  for (const ValueId input : node.inputs) operands.push_back(constant_at(graph, input));
  const auto is_zero = [](double zero_point) { return zero_point == 0; };
  // The usual weights, for which the reference evaluator would take long.
  if (node.as<Dequantize>() != nullptr && node.as<Dequantize>()->blocks == Extents{0, 1} &&
      operands[1].dtype() == DType::kF32 && std::ranges::all_of(to_doubles(operands[2]), is_zero)) {
    return dequantized({operands[0], operands[1]});
  }
  return evaluate_op(node.op, operands, {})[0];
}

// One for each column, if `value` is a constant that varies along no other axis.
std::optional<std::vector<double>> column_constants(const Graph& graph, ValueId value) {
  const Shape& shape = graph.type(value).shape;
  const Node& node = graph.producer(value);
  if (node.as<Broadcast>() != nullptr) value = node.inputs[0];
  if (shape.empty() || !shape.back().is_constant() || !is_constant(graph, value) ||
      product(graph.type(value).shape) != graph.type(value).shape.back()) {
    return std::nullopt;
  }
  std::vector<double> values = to_doubles(constant_at(graph, value));
  if (values.size() == 1) values.assign(shape.back().constant(), double{values[0]});
  return values;
}

// x op constants
struct ColumnMap {
  ValueId x = 0;
  ScalarOp op = kAdd;
  std::vector<double> constants;
};

std::optional<ColumnMap> as_column_map(const Graph& graph, const Node& node) {
  const ScalarOp op = node.as<Map>() != nullptr ? node.as<Map>()->op : kCopy;
  const bool commutes = op == kAdd || op == kMultiply;
  if (!commutes && op != kSubtract && op != kDivide) return std::nullopt;
  for (size_t side = 0; side < (commutes ? 2 : 1); ++side) {
    if (auto constants = column_constants(graph, node.inputs[1 - side]))
      return ColumnMap{node.inputs[side], op, std::move(*constants)};
  }
  return std::nullopt;
}

// The operand that `value` is a biased form of; or itself.
ValueId beneath_biases(const Graph& graph, ValueId value) {
  const std::optional<ColumnMap> map = as_column_map(graph, graph.producer(value));
  return map && map->op == kAdd ? beneath_biases(graph, map->x) : value;
}

bool keeps_columns(const Graph& graph, const Node& node) {
  if (!is_view(node.op) && !is_any<Cast>(node.op)) return false;
  const Type& from = graph.type(node.inputs[0]);
  if (!is_float(from.dtype) && is_any<Cast>(node.op)) return false;
  if (from.rank() == 0 || graph.type(node.output).rank() == 0) return false;
  if (const auto* transposition = node.as<Transpose>())
    return transposition->permutation.back() == from.rank() - 1;
  return graph.type(node.output).shape.back() == from.shape.back();
}

ValueId beneath_rearranged_rows(const Graph& graph, ValueId value) {
  while (keeps_columns(graph, graph.producer(value))) value = graph.producer(value).inputs[0];
  return value;
}

ValueId before_rounding(const Graph& graph, ValueId value) {
  const Node& dequantize = graph.producer(beneath_rearranged_rows(graph, value));
  if (dequantize.as<Dequantize>() == nullptr) return value;
  const Node& quantize = graph.producer(beneath_rearranged_rows(graph, dequantize.inputs[0]));
  return quantize.as<Quantize>() != nullptr ? quantize.inputs[0] : value;
}

// Whether `value` is an earlier layer's result with its bias or its batch norm.
bool completes_a_layer(const Graph& graph, ValueId value) {
  while (const auto map = as_column_map(graph, graph.producer(value)))
    value = beneath_rearranged_rows(graph, map->x);
  return is_any<MatMul, Conv, Dequantize>(graph.producer(value).op);
}

// Makes `affine` apply `map` first.
void prepend(const ColumnMap& map, Affine& affine) {
  for (size_t j = 0; j < affine.gains.size(); ++j) {
    const auto constant = static_cast<float>(map.constants[j]);
    if (map.op == kAdd) affine.offsets[j] += affine.gains[j] * constant;
    if (map.op == kSubtract) affine.offsets[j] -= affine.gains[j] * constant;
    if (map.op == kMultiply) affine.gains[j] *= constant;
    if (map.op == kDivide) affine.gains[j] /= constant;
  }
}

DType stored_type(const Graph& graph, ValueId value) {
  while (!graph.producer(value).inputs.empty()) value = graph.producer(value).inputs[0];
  return graph.type(value).dtype;
}

std::optional<LayerParts> layer_at(const Graph& graph, const Node& node) {
  const bool is_table = node.as<Gather>() != nullptr;
  if (!is_table && !is_any<MatMul, Conv>(node.op)) return std::nullopt;
  if (!is_table && graph.type(node.output).dtype != DType::kF32) return std::nullopt;
  const ValueId weights = node.inputs[is_table ? 0 : 1];
  if (graph.type(weights).rank() != 2 || !is_constant(graph, weights) ||
      product(graph.type(weights).shape) == 0 ||
      !graph.type(node.inputs[0]).shape.back().is_constant()) {
    return std::nullopt;
  }
  return LayerParts{&node, node.output, stored_type(graph, weights)};
}

}  // namespace

std::vector<LayerParts> layers_in(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<LayerParts> layers;
  for (const Node& node : graph.nodes) {
    if (const std::optional<LayerParts> layer = layer_at(graph, node)) layers.push_back(*layer);
    for (const ValueId input : node.inputs) {
      const auto layer = std::ranges::find(layers, input, &LayerParts::result);
      if (layer == layers.end() || uses[input] != 1) continue;
      // A table's factors for its columns are a multiply of the same name.
      const bool is_factor = node.as<Map>() != nullptr &&
                             node.as<Map>()->op == ScalarOp::kMultiply &&
                             node.sources == layer->anchor->sources;
      const bool belongs = layer->is_table() ? (is_any<Dequantize, Cast>(node.op) || is_factor) &&
                                                   input == node.inputs[0]
                                             : beneath_biases(graph, node.output) != node.output;
      if (belongs) layer->result = node.output;
    }
  }
  std::erase_if(layers, [&](const LayerParts& layer) {
    return graph.type(layer.result).dtype != DType::kF32;
  });
  return layers;
}

Tensor weights_of(const Graph& graph, const LayerParts& layer) {
  return cast(constant_at(graph, layer.anchor->inputs[1]), DType::kF32);
}

std::vector<float> bias_of(const Graph& graph, const LayerParts& layer) {
  const int64_t columns = graph.type(layer.result).shape.back().constant();
  Affine sum = {std::vector<float>(columns, 1), std::vector<float>(columns, 0)};
  for (ValueId value = layer.result; value != layer.anchor->output;) {
    const ColumnMap addition = as_column_map(graph, graph.producer(value)).value();
    prepend(addition, sum);
    value = addition.x;
  }
  return sum.offsets;
}

Affine input_affine(const Graph& graph, const LayerParts& layer) {
  ValueId value = layer.anchor->inputs[0];
  const int64_t channels = graph.type(value).shape.back().constant();
  Affine affine = {std::vector<float>(channels, 1), std::vector<float>(channels, 0)};
  value = before_rounding(graph, value);
  while (true) {
    value = beneath_rearranged_rows(graph, value);
    const std::optional<ColumnMap> map = as_column_map(graph, graph.producer(value));
    if (!map || (map->op == kAdd && completes_a_layer(graph, value))) return affine;
    prepend(*map, affine);
    value = map->x;
  }
}

}  // namespace quench
