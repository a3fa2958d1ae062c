#include "quant/layers.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"

namespace quench {
namespace {

// Beyond this depth, a sum of bytes could leave 32 bits.
constexpr int64_t kDeepest = INT32_MAX / (255 * 127);
// A smaller table is not an embedding, or not worth its scales.
constexpr int64_t kSmallestTableSide = 16;

std::string why_weights_stay(const Const& weights) {
  if (weights.stored.dtype() != DType::kF32)
    return fmt::format("the weights are {}", name_of(weights.stored.dtype()));
  if (weights.stored.size() == 0) return "the weights are empty";
  return all_finite(weights.stored.elements<float>()) ? "" : "some weights are infinite or NaN";
}

// Whether `value` is computed from constants alone. The builder has folded all that is not
// quantized or viewed.
bool is_constant(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(graph.beneath_views(value));
  return node.as<Const>() != nullptr ||
         (is_any<Dequantize, Cast>(node.op) && is_constant(graph, node.inputs[0]));
}

bool is_8_bit(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(graph.beneath_views(value));
  return size_of(graph.type(value).dtype) == 1 ||
         (is_any<Dequantize, Cast>(node.op) && is_8_bit(graph, node.inputs[0]));
}

Layer product_layer(const Graph& graph, const Node& node) {
  Layer layer = {Layer::Kind::kProduct, node.output, node.sources};
  const Dim& depth = graph.type(node.inputs[1]).shape.rbegin()[1];
  layer.macs = product(graph.type(node.output).shape) * depth;
  const auto constant =
      std::ranges::find_if(node.inputs, [&](ValueId value) { return is_constant(graph, value); });
  const auto* weights = graph.producer(node.inputs[1]).as<Const>();
  if (constant == node.inputs.end()) {
    layer.kind = Layer::Kind::kWeightless;
    layer.float_reason = "both operands are computed at run time";
  } else if (is_8_bit(graph, *constant)) {
    layer.was_quantized = true;
  } else if (weights == nullptr || weights->stored.rank() != 2) {
    layer.float_reason = "the weights are not one plain matrix";
  } else if (weights->stored.shape()[0] > kDeepest) {
    layer.float_reason = "the sums are too long for 32 bits";
  } else {
    layer.float_reason = why_weights_stay(*weights);
    layer.is_eligible = layer.float_reason.empty();
  }
  return layer;
}

Layer attention_layer(const Graph& graph, const Node& node) {
  const Shape& q = graph.type(node.inputs[0]).shape;
  const Shape& v = graph.type(node.inputs[2]).shape;
  return {Layer::Kind::kWeightless, node.output, node.sources,
          q[0] * q[1] * q[2] * v[2] * (q[3] + v[3]),
          "attention multiplies activations by activations"};
}

std::optional<Layer> layer_at(const Graph& graph, const Node& node) {
  if (node.output_count != 1) return std::nullopt;
  const bool gives_floats = is_float(graph.type(node.output).dtype);
  if (is_any<MatMul, Conv>(node.op)) {
    const Layer layer = product_layer(graph, node);
    return gives_floats || layer.was_quantized ? std::optional(layer) : std::nullopt;
  }
  if (!gives_floats) return std::nullopt;
  if (node.as<Attention>() != nullptr) return attention_layer(graph, node);
  if (node.as<Gather>() == nullptr || node.as<Gather>()->axis != 0) return std::nullopt;
  const auto* table = graph.producer(node.inputs[0]).as<Const>();
  if (table == nullptr || table->stored.rank() != 2 ||
      std::ranges::min(table->stored.shape()) < kSmallestTableSide) {
    return std::nullopt;
  }
  Layer layer = {Layer::Kind::kTable, node.output, node.sources, 0, why_weights_stay(*table)};
  layer.is_eligible = layer.float_reason.empty();
  return layer;
}

// The values that a convolution reaches, or that reach one, with no norm or attention between.
std::vector<bool> near_convolutions(const Graph& graph) {
  const auto passes = [](const Node& node) {
    return !is_any<LayerNorm, Softmax, Attention>(node.op) && !is_barrier(node.op);
  };
  std::vector<bool> after(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!passes(node)) continue;
    after[node.output] = node.as<Conv>() != nullptr ||
                         std::ranges::any_of(node.inputs, [&](ValueId x) { return after[x]; });
  }
  std::vector<bool> near(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!passes(*node)) continue;
    for (const ValueId input : node->inputs)
      near[input] = near[input] || near[node->output] || node->as<Conv>() != nullptr;
  }
  for (size_t i = 0; i < near.size(); ++i) near[i] = near[i] || after[i];
  return near;
}

bool has_positions(const Shape& shape) {
  return shape.size() > 2 && product(std::span(shape).subspan(1, shape.size() - 2)) != 1;
}

}  // namespace

std::string_view Layer::scheme_name() const {
  if (!is_to_be_quantized()) return was_quantized && float_reason.empty() ? "as it came" : "float";
  if (group > 0) return "int4";
  return kind == Kind::kTable ? "int8" : scheme_with(dtype, scaling).name;
}

std::vector<Layer> find_layers(const Graph& graph) {
  const std::vector<bool> near = near_convolutions(graph);
  std::vector<Layer> layers;
  for (const Node& node : graph.nodes) {
    std::optional<Layer> layer = layer_at(graph, node);
    if (!layer) continue;
    layer->is_convolutional = node.as<Conv>() != nullptr ||
                              (near[node.output] && has_positions(graph.type(node.output).shape));
    layers.push_back(std::move(*layer));
  }
  return layers;
}

double total_macs(std::span<const Layer> layers, const Bindings& sizes) {
  double macs = 0;
  for (const Layer& layer : layers) macs += layer.macs_at(sizes);
  return macs;
}

void keep_float(std::span<const std::string> patterns, std::span<Layer> layers) {
  for (const std::string& pattern : patterns) {
    for (Layer& layer : layers) {
      if (layer.is_to_be_quantized() && layer.matches(pattern))
        layer.float_reason = "--keep-float " + quote(pattern);
    }
  }
}

void check_keep_float(std::span<const std::string> patterns, std::span<const Layer> layers) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(layers, [&](const Layer& layer) { return layer.matches(pattern); })) {
      fail(ErrorCode::kInvalidArgument,
           "--keep-float {} matches no product or table\n`quench inspect` lists their names",
           quote(pattern));
    }
  }
}

LayerWeights::LayerWeights(const Graph& graph, const Layer& layer) {
  const Node& node = graph.producer(layer.result);
  matrix = graph.producer(node.inputs[1]).as<Const>()->stored;
  group_channels = depth();
  if (const auto* conv = node.as<Conv>()) {
    groups = conv->groups;
    group_channels /= product(conv->sliding.kernel).constant();
  }
}

}  // namespace quench
