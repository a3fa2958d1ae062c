#include "quant/rounding.h"

#include "base/source_pages.h"

namespace quench {
namespace {

// The layer's result, were each position of its input `row` and its weights `matrix`.
std::vector<double> response(const LayerWeights& weights, const Tensor& matrix,
                             std::span<const double> row) {
  std::vector<double> result(weights.columns());
  const int64_t columns = weights.group_columns();
  const float* weight = matrix.elements<float>().data();
  for (int64_t k = 0; k < weights.depth(); ++k) {
    for (int64_t group = 0; group < weights.groups; ++group, weight += columns) {
      const double x = row[weights.channel(k, group)];
      double* sums = result.data() + group * columns;
      for (int64_t j = 0; j < columns; ++j) sums[j] += x * weight[j];
    }
  }
  return result;
}

// What the rounded weights leave out of the mean result.
std::vector<double> mean_error(const LayerWeights& weights, const Tensor& rounded,
                               const RoundedLayer& layer, const ChannelStatistics& seen) {
  std::vector<double> means;
  for (size_t k = 0; k < seen.channels(); ++k)
    means.push_back(seen.mean(k) - (layer.shifts.empty() ? 0 : layer.shifts[k]));
  std::vector<double> error = response(weights, weights.matrix, means);
  for (size_t k = 0; k < layer.factors.size(); ++k) means[k] /= layer.factors[k];
  std::ranges::transform(error, response(weights, rounded, means), error.begin(), std::minus());
  return error;
}

std::vector<double> bias_correction(const LayerWeights& weights,
                                    const TensorStatistics& activations,
                                    const RoundedLayer& layer) {
  if (!activations.is_split()) return {};
  const Tensor rounded = dequantized(layer.weights);
  const auto& [first_half, second_half] = activations.halves;
  std::vector<double> first = mean_error(weights, rounded, layer, first_half);
  const std::vector<double> second = mean_error(weights, rounded, layer, second_half);
  const double share = static_cast<double>(second_half.rows) /
                       static_cast<double>(first_half.rows + second_half.rows);
  double before = 0;
  double after = 0;
  for (size_t j = 0; j < first.size(); ++j) {
    before += (first[j] * first[j] + second[j] * second[j]) / 2;
    after += (first[j] - second[j]) * (first[j] - second[j]);
    first[j] += (second[j] - first[j]) * share;
  }
  return after < before / 2 ? first : std::vector<double>();
}

}  // namespace

std::vector<float> row_gains(const LayerWeights& weights, std::span<const float> factors) {
  std::vector<float> gains;
  for (int64_t group = 0; group < weights.groups && !factors.empty(); ++group) {
    for (int64_t k = 0; k < weights.depth(); ++k)
      gains.push_back(factors[weights.channel(k, group)]);
  }
  return gains;
}

QuantizedColumns round_to_nearest(const LayerWeights& weights, const ColumnFormat& format,
                                  std::span<const float> factors) {
  if (weights.groups == 1 || factors.empty()) {
    QuantizedColumns rounded =
        quantize_columns(weights.matrix, format, row_gains(weights, factors));
    release_pages(weights.matrix);
    return rounded;
  }
  Tensor gained = weights.matrix.clone();
  float* weight = gained.mutable_elements<float>().data();
  for (int64_t k = 0; k < weights.depth(); ++k) {
    for (int64_t j = 0; j < weights.columns(); ++j)
      *weight++ *= factors[weights.channel(k, j / weights.group_columns())];
  }
  return quantize_columns(gained, format);
}

void set_bias(const LayerWeights& weights, const TensorStatistics& activations,
              RoundedLayer& layer) {
  std::vector<double> bias = bias_correction(weights, activations, layer);
  layer.is_bias_corrected = !bias.empty();
  if (!layer.shifts.empty()) {
    const std::vector<double> shifts(layer.shifts.begin(), layer.shifts.end());
    bias.resize(weights.columns());
    std::ranges::transform(bias, response(weights, weights.matrix, shifts), bias.begin(),
                           std::plus());
  }
  layer.bias.assign(bias.begin(), bias.end());
}

}  // namespace quench
