#include "quant/insert.h"

#include <numeric>

#include "base/narrow_floats.h"
#include "ir/compose.h"
#include "ir/rebuild.h"
#include "quant/bounded_rows.h"
#include "quant/pairs.h"

namespace quench {
namespace {

class Inserter {
 public:
  Inserter(const Graph& graph, const Quantization& quantization, std::span<const size_t> layers)
      : graph_(graph), quantization_(quantization), translated_(graph.values.size()) {
    for (const size_t index : layers) {
      const Layer& layer = quantization.layers[index];
      if (layer.is_to_be_quantized()) layers_[layer.result] = index;
      const Node& node = graph.producer(layer.result);
      if (layer.is_product_to_quantize() && layer.group == 0 && node.as<MatMul>() != nullptr)
        by_weights_.emplace(node.inputs[1], index);
    }
    const auto is_chosen = [&](size_t index) {
      return layers_.contains(quantization.layers[index].result);
    };
    for (const auto& [index, chosen] : quantization.encodings) {
      const Site& site = quantization.sites[index];
      if (std::ranges::any_of(quantization.static_layers(site), is_chosen))
        sites_[site.value] = {&site, &chosen.encoding};
    }
  }

  Value translate(Builder& b, const Node& node, std::span<const Value> operands) {
    for (size_t i = 0; i < operands.size(); ++i) translated_[node.inputs[i]] = operands[i];
    if (const auto layer = layers_.find(node.output); layer != layers_.end()) {
      return node.as<Gather>() != nullptr
                 ? dequantized_lookup(quantization_.tables.at(node.inputs[0]), operands[1])
                 : product(node, layer->second, operands[0]);
    }
    if (node.as<Gather>() != nullptr && node.as<Gather>()->axis == 1 &&
        by_weights_.contains(node.inputs[0])) {
      const RoundedLayer& tied = quantization_.rounded[by_weights_.at(node.inputs[0])];
      return dequantized_columns(tied.weights, tied.factors, operands[1]);
    }
    // No pool reads FP8, which would be widened to f32 in memory for it.
    if (const auto own = sites_.find(node.output); own != sites_.end() &&
                                                   own->second.site->is_rounded_before_pool &&
                                                   own->second.encoding->dtype == DType::kU8) {
      const Encoding& encoding = *own->second.encoding;
      const Value pooled =
          b.add(node.op, {dequantized(encoded(node.inputs[0], encoding), encoding)});
      own->second.bytes = quantized(pooled, encoding);
    }
    std::vector<Value> carried;
    for (const ValueId input : node.inputs) carried.push_back(as_read_by(node, input));
    return b.add(node.op, carried);
  }

 private:
  struct StaticSite {
    const Site* site = nullptr;
    const Encoding* encoding = nullptr;
    Value bytes = {};
  };

  Value product(const Node& node, size_t index, Value x) {
    Builder& b = x.builder();
    const Layer& layer = quantization_.layers[index];
    const RoundedLayer& rounded = quantization_.rounded[index];
    const DType dtype = activation_type(layer.dtype);
    if (layer.scaling == Scaling::kStatic) {
      StaticSite& site = sites_.at(quantization_.sites[quantization_.site_of(index)].value);
      x = dequantized(viewed_bytes(site, node.inputs[0]), *site.encoding);
    } else {
      x = smoothed(x, {}, rounded.factors);
    }
    const bool may_bound =
        layer.scaling == Scaling::kRunTime && dtype == DType::kE4M3 && node.as<MatMul>() != nullptr;
    Value scales;
    if (const Value bounds = may_bound ? row_bounds(x) : Value()) {
      // Quantize would divide each element by its row's scale, which is slow in an epilogue.
      scales = bounds / Float8::kLargest + RowScale::kSmallest;
      const Encoding plain = {dtype};
      x = dequantized(quantized(x * (filled(scales, 1) / scales), plain), plain);
    } else if (layer.scaling == Scaling::kRunTime) {
      const bool has_zero_points = dtype == DType::kU8 && !layer.is_chain_bounded();
      x = node.as<Conv>() != nullptr ? rounded_by_samples(x, dtype)
          : has_zero_points          ? rounded_by_row_ranges(x)
                                     : rounded_by_rows(x, dtype, layer.is_chain_bounded());
    }
    if (layer.group > 0 && layer.rounds_blocks && exact_div(x.dim(-1), GroupedMatMul::kBlock))
      x = rounded_by_blocks(x);
    Value result = b.add(node.op, {x, dequantized_weights(b, rounded.weights)});
    if (scales) result = result * scales;
    return rounded.bias.empty() ? result : result + row_constant(b, rounded.bias);
  }

  // It becomes part of the step that computes the value, and is named after that.
  Value encoded(ValueId value, const Encoding& encoding) {
    Builder& b = translated_[value].builder();
    const std::vector<Source> reader = b.sources();
    const Node& producer = graph_.producer(value);
    if (is_elementwise(producer.op) || is_anchor(producer.op)) b.set_sources(producer.sources);
    const Value bytes =
        quantized(smoothed(translated_[value], encoding.shifts, encoding.factors), encoding);
    b.set_sources(reader);
    return bytes;
  }

  // `value` is the site, or a view of it.
  Value viewed_bytes(StaticSite& site, ValueId value) {
    if (value != site.site->value) {
      const Node& view = graph_.producer(value);
      const Value bytes = viewed_bytes(site, view.inputs[0]);
      return bytes.builder().add(view.op, {bytes});
    }
    if (!site.bytes) site.bytes = encoded(value, *site.encoding);
    return site.bytes;
  }

  Value as_read_by(const Node& reader, ValueId value) {
    const auto site = sites_.find(value);
    if (site == sites_.end() || !site->second.site->carriers.contains(reader.output))
      return translated_[value];
    const Encoding& encoding = *site->second.encoding;
    const Value x = dequantized(viewed_bytes(site->second, value), encoding);
    return x * row_constant(x.builder(), encoding.factors);
  }

  const Graph& graph_;
  const Quantization& quantization_;
  // Of the values that have been read so far.
  std::vector<Value> translated_;
  // Their indices, by result.
  std::map<ValueId, size_t> layers_;
  // The same by their weights, for lookups that read those too.
  std::map<ValueId, size_t> by_weights_;
  std::map<ValueId, StaticSite> sites_;
};

}  // namespace

Graph insert_quantization(const Graph& graph, const Quantization& quantization) {
  std::vector<size_t> all(quantization.layers.size());
  std::iota(all.begin(), all.end(), 0);
  return insert_quantization(graph, quantization, all);
}

Graph insert_quantization(const Graph& graph, const Quantization& quantization,
                          std::span<const size_t> layers) {
  Inserter inserter(graph, quantization, layers);
  return rebuild(graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
    return inserter.translate(b, node, operands);
  });
}

}  // namespace quench
