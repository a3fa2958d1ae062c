#include "quant/policy.h"

#include <algorithm>
#include <set>

#include "ir/chain_bounds.h"

namespace quench {
namespace {

// The largest share of all multiply-adds that one product may run at the unbounded kernel's speed.
constexpr double kLargestUnboundedShare = 0.03;
// Finding scales and rounding are passes over a convolution's input and output. They are repaid
// from this many multiply-adds for each element of the two.
constexpr double kLeastWorkPerElement = 32;

// A table with less of all constants saves too little. Such are tables of positions, whose errors
// are the same in every sample.
constexpr double kSmallestTableShare = 0.02;

// In a model of so few layers, the last is no more exposed than the others.
constexpr size_t kFewLayers = 3;
// Smaller tables are mostly of positions, and a layer may have their size by chance.
constexpr int64_t kLeastVocabulary = 4097;

void spare_small_tables(const Graph& graph, std::span<Layer> layers) {
  double bytes = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* constant = node.as<Const>())
      bytes += static_cast<double>(constant->stored.byte_size());
  }
  for (Layer& layer : layers) {
    if (layer.kind != Layer::Kind::kTable || !layer.is_to_be_quantized()) continue;
    const Tensor& table =
        graph.producer(graph.producer(layer.result).inputs[0]).as<Const>()->stored;
    if (static_cast<double>(table.byte_size()) < bytes * kSmallestTableShare)
      layer.float_reason = "the table is too small a part of the model to be worth its error";
  }
}

double work_per_element(const Graph& graph, const Layer& layer, const Bindings& sizes) {
  const Dim elements = product(graph.type(layer.result).shape) +
                       product(graph.type(graph.producer(layer.result).inputs[0]).shape);
  return layer.macs_at(sizes) / std::max(static_cast<double>(elements.evaluate(sizes)), 1.0);
}

// Without dot products, thin layers multiply bytes no faster than floats, and must round as well.
bool is_faster_in_float(const Graph& graph, const Layer& layer, const Policy& policy) {
  return policy.chain_bounded && layer.dtype == DType::kI8 &&
         work_per_element(graph, layer, policy.sizes) < kLeastWorkPerElement;
}

// In float, these save more than half of their multiplies.
bool suits_winograd(const Conv& conv) {
  const Sliding& sliding = conv.sliding;
  return sliding.kernel == Shape{3, 3} && sliding.strides == Extents{1, 1} &&
         sliding.dilations == Extents{1, 1};
}

bool repays_run_time_scales(const Graph& graph, const Layer& layer, const Policy& policy) {
  const auto* conv = graph.producer(layer.result).as<Conv>();
  if (conv != nullptr && policy.chain_bounded && suits_winograd(*conv)) return false;
  // Without dot products, a convolution gains half as much as a product, which has chains.
  const double least = kLeastWorkPerElement * (conv != nullptr ? 4 : 1);
  return work_per_element(graph, layer, policy.sizes) >= least;
}

std::vector<bool> values_past_a_layer(const Graph& graph, std::span<const Layer> layers) {
  std::vector<bool> is_past(graph.values.size());
  for (const Layer& layer : layers) is_past[layer.result] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (is_past[input] && node.output_count > 0) is_past[node.output] = true;
    }
  }
  return is_past;
}

// Convolutions stay unbounded, as their kernel measures its operands in the run. So do small layers
// that read the model's input. Pixels and other raw signals are smooth, so the norm bound would
// leave them six bits: that alone costs ViT 6 dB.
void bound_for_chains(const Graph& graph, const Bindings& sizes, std::span<Layer> layers) {
  const std::vector<bool> is_past_a_layer = values_past_a_layer(graph, layers);
  const double macs = total_macs(layers, sizes);
  for (Layer& layer : layers) {
    if (!layer.is_product_to_quantize()) continue;
    const Node& node = graph.producer(layer.result);
    const bool matters =
        is_past_a_layer[node.inputs[0]] || layer.macs_at(sizes) > macs * kLargestUnboundedShare;
    layer.suits_chains = matters && node.as<MatMul>() != nullptr;
    layer.suits_small_norms = is_past_a_layer[node.inputs[0]] && layer.is_convolutional &&
                              LayerWeights(graph, layer).depth() >= kChainSpan;
  }
}

// The weights that lookups read too, and those of the products that no other product follows.
struct Ends {
  explicit Ends(const Graph& graph)
      : is_table(graph.values.size()), is_multiplied(graph.values.size()) {
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->as<Gather>() != nullptr) is_table[node->inputs[0]] = true;
      const bool passes = is_any<MatMul, Conv>(node->op) || is_multiplied[node->output];
      for (const ValueId input : node->inputs)
        is_multiplied[input] = is_multiplied[input] || passes;
    }
  }

  std::vector<bool> is_table;
  std::vector<bool> is_multiplied;
};

// A few channels of a language model's last norm can be a hundred times the others, and only data
// shows which. Rounded with them, GPT-2's rows would triple its perplexity.
void spare_rows_of_logits(const Graph& graph, std::span<Layer> layers) {
  std::set<int64_t> vocabularies;
  for (const Node& node : graph.nodes) {
    const auto* lookup = node.as<Gather>();
    if (lookup == nullptr || graph.type(node.inputs[0]).rank() != 2) continue;
    const Dim& entries = graph.type(node.inputs[0]).shape[lookup->axis];
    if (entries.is_constant() && entries.constant() >= kLeastVocabulary)
      vocabularies.insert(entries.constant());
  }
  const Ends ends(graph);
  for (Layer& layer : layers) {
    if (!layer.is_product_to_quantize() || layer.scaling != Scaling::kRunTime ||
        layer.is_convolutional || ends.is_multiplied[layer.result]) {
      continue;
    }
    if (!vocabularies.contains(graph.type(layer.result).shape.back().constant())) continue;
    layer.scaling = Scaling::kNone;
    layer.dtype = DType::kI8;
  }
}

void narrow_to_4_bits(const Graph& graph, const Policy& policy, std::span<Layer> layers) {
  const auto weights_of = [&](const Layer& layer) {
    return graph.producer(layer.result).inputs[1];
  };
  const auto size_of = [&](const Layer& layer) {
    return product(graph.type(weights_of(layer)).shape).constant();
  };
  int64_t all = 0;
  for (const Layer& layer : layers) all += layer.is_product_to_quantize() ? size_of(layer) : 0;
  const Ends ends(graph);
  for (Layer& layer : layers) {
    if (!layer.is_product_to_quantize()) continue;
    if (layer.is_convolutional) {
      layer.wide_reason = "convolutions have few weights for their work";
    } else if (ends.is_table[weights_of(layer)]) {
      layer.wide_reason = "its weights are also the embeddings";
    } else if (!ends.is_multiplied[layer.result] && 3 * size_of(layer) < all &&
               layers.size() > kFewLayers) {
      layer.wide_reason = "its errors reach the output undiluted";
    } else {
      layer.group = policy.group;
      layer.rounds_blocks = policy.rounds_blocks;
      layer.scaling = Scaling::kNone;
    }
  }
}

}  // namespace

void apply_policy(const Graph& graph, const Policy& policy, std::span<Layer> layers) {
  spare_small_tables(graph, layers);
  for (Layer& layer : layers) {
    if (!layer.is_product_to_quantize()) continue;
    layer.dtype = policy.scheme.dtype;
    layer.scaling = policy.scheme.scaling;
    if (layer.scaling != Scaling::kRunTime || !layer.is_convolutional) continue;
    if (is_faster_in_float(graph, layer, policy)) {
      layer.float_reason = "it is too thin to be faster in 8 bits on this target";
    } else if (policy.is_calibrated) {
      layer.scaling = Scaling::kStatic;
    } else if (!repays_run_time_scales(graph, layer, policy)) {
      layer.float_reason = "run-time scales would make it slower; --calib gives it static ones";
    }
  }
  if (policy.scheme.is_4_bit) narrow_to_4_bits(graph, policy, layers);
  if (!policy.is_calibrated) spare_rows_of_logits(graph, layers);
  if (policy.chain_bounded && policy.scheme.dtype == DType::kI8)
    bound_for_chains(graph, policy.sizes, layers);
}

}  // namespace quench
