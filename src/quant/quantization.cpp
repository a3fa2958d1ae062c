#include "quant/quantization.h"

#include <cmath>

#include "quant/repairs/smoothing.h"

namespace quench {
namespace {

bool is_static(const Layer& layer) {
  return layer.is_to_be_quantized() && layer.scaling == Scaling::kStatic;
}

// Empty if it shows one.
std::string why_no_range(const TensorStatistics& statistics) {
  const ChannelStatistics whole = statistics.whole();
  if (whole.rows == 0) return "the calibration data gives it no finite input that is not padding";
  const float largest = std::ranges::max(whole.largest_magnitudes());
  return largest == 0 ? "the calibration data gives it only zeros" : "";
}

std::vector<float> column_norms(const LayerWeights& weights) {
  std::vector<double> squares(weights.columns());
  const float* weight = weights.matrix.elements<float>().data();
  for (int64_t k = 0; k < weights.depth(); ++k, weight += weights.columns()) {
    for (size_t j = 0; j < squares.size(); ++j) squares[j] += double{weight[j]} * weight[j];
  }
  std::vector<float> norms;
  for (const double sum : squares)
    norms.push_back(static_cast<float>(std::sqrt(sum / static_cast<double>(weights.depth()))));
  return norms;
}

ChosenEncoding encode_site(const Graph& graph, const Quantization& quantization, const Site& site,
                           const TensorStatistics& statistics, RangeMethod method) {
  const Distribution values(statistics);
  Readers readers(values);
  for (const size_t index : site.layers) {
    const Layer& layer = quantization.layers[index];
    if (is_static(layer)) readers.add_layer(LayerWeights(graph, layer), layer.dtype);
  }
  if (!site.carriers.empty()) readers.add_carrier();
  const DType weights = quantization.layers[quantization.static_layers(site)[0]].dtype;
  EncodingOptions options = {activation_type(weights), method, !site.is_convolutional};
  const Layer* source = layer_behind(graph, quantization.layers, site.value);
  if (source != nullptr && source->is_eligible)
    options.source_norms = column_norms(LayerWeights(graph, *source));
  return choose_encoding(statistics, values, readers, options);
}

void round_tables(const Graph& graph, Quantization& quantization) {
  for (const Layer& layer : quantization.layers) {
    if (layer.kind != Layer::Kind::kTable || !layer.is_to_be_quantized()) continue;
    const ValueId table = graph.producer(layer.result).inputs[0];
    if (!quantization.tables.contains(table))
      quantization.tables[table] = round_table(graph.producer(table).as<Const>()->stored);
  }
}

}  // namespace

size_t Quantization::site_of(size_t layer) const {
  return std::ranges::find_if(
             sites, [&](const Site& site) { return std::ranges::count(site.layers, layer) > 0; }) -
         sites.begin();
}

std::vector<size_t> Quantization::static_layers(const Site& site) const {
  std::vector<size_t> indices = site.layers.empty() ? std::vector{site.source} : site.layers;
  std::erase_if(indices, [&](size_t index) { return !is_static(layers[index]); });
  return indices;
}

void choose_encodings(const Graph& graph, const Calibration& calibration, RangeMethod method,
                      const Workers& workers, Quantization& quantization) {
  std::vector<size_t> wanted;
  for (size_t i = 0; i < quantization.sites.size(); ++i) {
    const Site& site = quantization.sites[i];
    const std::string reason = why_no_range(calibration.tensors[i]);
    if (reason.empty() && !quantization.static_layers(site).empty()) wanted.push_back(i);
    for (const size_t index : site.layers) {
      Layer& layer = quantization.layers[index];
      if (reason.empty() || !is_static(layer)) continue;
      layer.scaling = Scaling::kRunTime;
      layer.run_time_reason = reason;
    }
  }
  for (const size_t index : wanted) quantization.encodings[index] = {};
  for_each_index(workers, wanted.size(), [&](size_t i) {
    const size_t index = wanted[i];
    quantization.encodings.at(index) = encode_site(graph, quantization, quantization.sites[index],
                                                   calibration.tensors[index], method);
  });
}

void round_layer(const Graph& graph, const Calibration* calibration, size_t index,
                 Quantization& quantization) {
  const Layer& layer = quantization.layers[index];
  const LayerWeights weights(graph, layer);
  const size_t site = quantization.site_of(index);
  RoundedLayer rounded;
  if (layer.scaling == Scaling::kStatic) {
    const Encoding& encoding = quantization.encodings.at(site).encoding;
    if (encoding.has_factors()) rounded.factors = encoding.factors;
    if (encoding.has_shifts()) rounded.shifts = encoding.shifts;
  } else if (calibration != nullptr && graph.producer(layer.result).as<MatMul>() != nullptr) {
    rounded.factors = choose_smoothing(calibration->tensors[site], weights.matrix, layer);
  }
  rounded.weights = round_to_nearest(weights, layer.format(), rounded.factors);
  if (calibration != nullptr) set_bias(weights, calibration->tensors[site], rounded);
  quantization.rounded[index] = std::move(rounded);
}

void round_layers(const Graph& graph, const Calibration* calibration, const Workers& workers,
                  Quantization& quantization) {
  const size_t count = quantization.layers.size();
  quantization.rounded.resize(count);
  // Without data, layers that share weights share their rounding too.
  std::map<std::tuple<ValueId, bool, int64_t>, size_t> firsts;
  std::vector<size_t> twins(count, count);
  for (size_t i = 0; i < count; ++i) {
    const Layer& layer = quantization.layers[i];
    if (!layer.is_product_to_quantize()) continue;
    const std::tuple key = {graph.producer(layer.result).inputs[1], layer.is_chain_bounded(),
                            layer.group};
    twins[i] = calibration != nullptr ? i : firsts.try_emplace(key, i).first->second;
  }
  for_each_index(workers, count, [&](size_t i) {
    if (twins[i] == i) round_layer(graph, calibration, i, quantization);
  });
  for (size_t i = 0; i < count; ++i) {
    if (twins[i] < i) quantization.rounded[i] = quantization.rounded[twins[i]];
  }
  round_tables(graph, quantization);
}

}  // namespace quench
