#include "quant/recipe.h"

#include <cmath>

#include "quant/smoothing.h"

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

ChosenEncoding encode_site(const Graph& graph, const Recipe& recipe, const Site& site,
                           const TensorStatistics& statistics, RangeMethod method) {
  const Distribution values(statistics);
  Readers readers(values);
  for (const size_t index : site.layers) {
    const Layer& layer = recipe.layers[index];
    if (is_static(layer)) readers.add_layer(LayerWeights(graph, layer), layer.dtype);
  }
  if (!site.carriers.empty()) readers.add_carrier();
  const DType weights = recipe.layers[recipe.static_layers(site)[0]].dtype;
  EncodingOptions options = {activation_type(weights), method, !site.is_convolutional};
  const Layer* source = layer_behind(graph, recipe.layers, site.value);
  if (source != nullptr && source->is_eligible)
    options.source_norms = column_norms(LayerWeights(graph, *source));
  return choose_encoding(statistics, values, readers, options);
}

void round_tables(const Graph& graph, Recipe& recipe) {
  for (const Layer& layer : recipe.layers) {
    if (layer.kind != Layer::Kind::kTable || !layer.is_to_be_quantized()) continue;
    const ValueId table = graph.producer(layer.result).inputs[0];
    if (!recipe.tables.contains(table))
      recipe.tables[table] = round_table(graph.producer(table).as<Const>()->stored);
  }
}

}  // namespace

size_t Recipe::site_of(size_t layer) const {
  return std::ranges::find_if(
             sites, [&](const Site& site) { return std::ranges::count(site.layers, layer) > 0; }) -
         sites.begin();
}

std::vector<size_t> Recipe::static_layers(const Site& site) const {
  std::vector<size_t> indices = site.layers.empty() ? std::vector{site.source} : site.layers;
  std::erase_if(indices, [&](size_t index) { return !is_static(layers[index]); });
  return indices;
}

void choose_encodings(const Graph& graph, const Calibration& calibration, RangeMethod method,
                      const Workers& workers, Recipe& recipe) {
  std::vector<size_t> wanted;
  for (size_t i = 0; i < recipe.sites.size(); ++i) {
    const Site& site = recipe.sites[i];
    const std::string reason = why_no_range(calibration.tensors[i]);
    if (reason.empty() && !recipe.static_layers(site).empty()) wanted.push_back(i);
    for (const size_t index : site.layers) {
      Layer& layer = recipe.layers[index];
      if (reason.empty() || !is_static(layer)) continue;
      layer.scaling = Scaling::kRunTime;
      layer.run_time_reason = reason;
    }
  }
  for (const size_t index : wanted) recipe.encodings[index] = {};
  for_each_index(workers, wanted.size(), [&](size_t i) {
    const size_t index = wanted[i];
    recipe.encodings.at(index) =
        encode_site(graph, recipe, recipe.sites[index], calibration.tensors[index], method);
  });
}

void round_layer(const Graph& graph, const Calibration* calibration, size_t index, Recipe& recipe) {
  const Layer& layer = recipe.layers[index];
  const LayerWeights weights(graph, layer);
  const size_t site = recipe.site_of(index);
  RoundedLayer rounded;
  if (layer.scaling == Scaling::kStatic) {
    const Encoding& encoding = recipe.encodings.at(site).encoding;
    if (encoding.has_factors()) rounded.factors = encoding.factors;
    if (encoding.has_shifts()) rounded.shifts = encoding.shifts;
  } else if (calibration != nullptr && graph.producer(layer.result).as<MatMul>() != nullptr) {
    rounded.factors = choose_smoothing(calibration->tensors[site], weights.matrix, layer);
  }
  rounded.weights = round_to_nearest(weights, layer.format(), rounded.factors);
  if (calibration != nullptr) set_bias(weights, calibration->tensors[site], rounded);
  recipe.rounded[index] = std::move(rounded);
}

void round_layers(const Graph& graph, const Calibration* calibration, const Workers& workers,
                  Recipe& recipe) {
  const size_t count = recipe.layers.size();
  recipe.rounded.resize(count);
  // Without data, layers that share weights share their rounding too.
  std::map<std::pair<ValueId, bool>, size_t> firsts;
  std::vector<size_t> twins(count, count);
  for (size_t i = 0; i < count; ++i) {
    const Layer& layer = recipe.layers[i];
    if (!layer.is_product_to_quantize()) continue;
    const std::pair key = {graph.producer(layer.result).inputs[1], layer.is_chain_bounded()};
    twins[i] = calibration != nullptr ? i : firsts.try_emplace(key, i).first->second;
  }
  for_each_index(workers, count, [&](size_t i) {
    if (twins[i] == i) round_layer(graph, calibration, i, recipe);
  });
  for (size_t i = 0; i < count; ++i) {
    if (twins[i] < i) recipe.rounded[i] = recipe.rounded[twins[i]];
  }
  round_tables(graph, recipe);
}

}  // namespace quench
