#include "quant/layers.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "quant/columns.h"

namespace quench {
namespace {

// Beyond this depth, a sum of bytes could leave 32 bits.
constexpr int64_t kDeepest = INT32_MAX / (127 * 127);
// A smaller table is not an embedding, or not worth its scales.
constexpr int64_t kSmallestTableSide = 16;
// The largest share of all multiply-adds that one product may run at the unbounded kernel's speed.
constexpr double kLargestUnboundedShare = 0.03;

std::string why_weights_stay(const Const& weights) {
  if (weights.stored.dtype() != DType::kF32)
    return fmt::format("the weights are {}", name_of(weights.stored.dtype()));
  if (weights.stored.size() == 0) return "the weights are empty";
  return all_finite(weights.stored.elements<float>()) ? "" : "some weights are infinite or NaN";
}

Layer product_layer(const Graph& graph, const Node& node) {
  Layer layer = {Layer::Kind::kProduct, node.output, node.sources};
  const Shape& a = graph.type(node.inputs[0]).shape;
  layer.macs = product(a) * graph.type(node.output).shape.back();
  const auto is_constant = [&](ValueId value) {
    return graph.producer(graph.beneath_views(value)).as<Const>() != nullptr;
  };
  const auto* weights = graph.producer(node.inputs[1]).as<Const>();
  if (!std::ranges::any_of(node.inputs, is_constant)) {
    layer.kind = Layer::Kind::kWeightless;
    layer.float_reason = "both operands are computed at run time";
  } else if (weights == nullptr || weights->stored.rank() != 2) {
    layer.float_reason = "the weights are several matrices";
  } else if (weights->stored.shape()[0] > kDeepest) {
    layer.float_reason = "the sums are too long for 32 bits";
  } else {
    layer.float_reason = why_weights_stay(*weights);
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

Layer convolution_layer(const Graph& graph, const Node& node) {
  return {Layer::Kind::kProduct, node.output, node.sources,
          product(graph.type(node.output).shape) * graph.type(node.inputs[1]).shape[0],
          "the convolution is grouped or padded, or its windows overlap"};
}

std::optional<Layer> layer_at(const Graph& graph, const Node& node) {
  if (!is_float(graph.type(node.output).dtype)) return std::nullopt;
  if (node.as<MatMul>() != nullptr) return product_layer(graph, node);
  if (node.as<Conv>() != nullptr) return convolution_layer(graph, node);
  if (node.as<Attention>() != nullptr) return attention_layer(graph, node);
  if (node.as<Gather>() == nullptr || node.as<Gather>()->axis != 0) return std::nullopt;
  const auto* table = graph.producer(node.inputs[0]).as<Const>();
  if (table == nullptr || table->stored.rank() != 2 ||
      std::ranges::min(table->stored.shape()) < kSmallestTableSide) {
    return std::nullopt;
  }
  return Layer{Layer::Kind::kTable, node.output, node.sources, 0, why_weights_stay(*table)};
}

bool matches(const std::string& pattern, const Source& source) {
  return fnmatch(pattern.c_str(), source.node.c_str(), 0) == 0 ||
         (!source.module.empty() && fnmatch(pattern.c_str(), source.module.c_str(), 0) == 0);
}

}  // namespace

std::vector<Layer> find_layers(const Graph& graph, std::span<const std::string> keep_float) {
  std::vector<Layer> layers;
  for (const Node& node : graph.nodes) {
    if (std::optional<Layer> layer = layer_at(graph, node)) layers.push_back(std::move(*layer));
  }
  for (const std::string& pattern : keep_float) {
    bool matched = false;
    for (Layer& layer : layers) {
      if (std::ranges::none_of(layer.sources,
                               [&](const Source& source) { return matches(pattern, source); }))
        continue;
      matched = true;
      if (layer.float_reason.empty()) layer.float_reason = "--keep-float " + quote(pattern);
    }
    if (!matched) {
      fail(ErrorCode::kInvalidArgument,
           "--keep-float {} matches no product or table\n`quench inspect` lists their names",
           quote(pattern));
    }
  }
  return layers;
}

void bound_for_chains(const Graph& graph, const Bindings& sizes, std::span<Layer> layers) {
  std::vector<bool> is_past_a_layer(graph.values.size());
  double macs = 0;
  for (const Layer& layer : layers) {
    is_past_a_layer[layer.result] = true;
    macs += static_cast<double>(layer.macs.evaluate(sizes));
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (is_past_a_layer[input]) is_past_a_layer[node.output] = true;
    }
  }
  for (Layer& layer : layers) {
    layer.chain_bounded =
        is_past_a_layer[graph.producer(layer.result).inputs[0]] ||
        static_cast<double>(layer.macs.evaluate(sizes)) > macs * kLargestUnboundedShare;
  }
}

}  // namespace quench
