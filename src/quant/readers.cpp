#include "quant/readers.h"

#include <cmath>
#include <numeric>

#include "base/checked.h"

namespace quench {
namespace {

constexpr int64_t kSampleColumns = 64;

std::vector<double> channel_energies(const LayerWeights& weights) {
  std::vector<double> energies(weights.groups * weights.group_channels);
  const float* weight = weights.matrix.elements<float>().data();
  const int64_t columns = weights.group_columns();
  for (int64_t k = 0; k < weights.depth(); ++k) {
    for (int64_t group = 0; group < weights.groups; ++group, weight += columns) {
      energies[weights.channel(k, group)] += std::transform_reduce(
          weight, weight + columns, 0.0, std::plus(), [](double x) { return x * x; });
    }
  }
  return energies;
}

}  // namespace

void Readers::add_layer(const LayerWeights& weights, DType dtype) {
  const std::vector<double> energies = channel_energies(weights);
  double signal = 0;
  for (size_t k = 0; k < energies.size(); ++k) signal += energies[k] * values_.whole().variance(k);
  if (signal == 0) signal = 1;
  for (size_t k = 0; k < energies.size(); ++k) importances_[k] += energies[k] / signal;

  // Factors change nothing for a column with one channel, and little for floats.
  if (weights.group_channels == 1 || dtype != DType::kI8) return;
  const int64_t stride = ceil_div(weights.columns(), kSampleColumns);
  const int64_t taps = weights.depth() / weights.group_channels;
  const double step = 1.0 / 127;
  const std::span<const float> matrix = weights.matrix.elements<float>();
  for (int64_t j = 0; j < weights.columns(); j += stride) {
    Column column = {static_cast<size_t>(weights.channel(0, j / weights.group_columns())),
                     std::vector<float>(weights.group_channels),
                     static_cast<double>(stride * taps) * step * step / (12 * signal)};
    for (int64_t k = 0; k < weights.depth(); ++k) {
      float& size = column.sizes[k % weights.group_channels];
      size = std::max(size, std::abs(matrix[k * weights.columns() + j]));
    }
    columns_.push_back(std::move(column));
  }
}

void Readers::add_carrier() {
  double signal = 0;
  for (size_t k = 0; k < importances_.size(); ++k) signal += values_.whole().variance(k);
  for (double& importance : importances_) importance += signal > 0 ? 1 / signal : 1;
}

double Readers::weight_error(std::span<const float> factors) const {
  // Of the channels ahead of each.
  std::vector<double> variances = {0};
  for (size_t k = 0; k < factors.size(); ++k)
    variances.push_back(variances.back() + values_.whole().variance(k) / factors[k] / factors[k]);
  double total = 0;
  for (const Column& column : columns_) {
    const size_t first = column.first_channel;
    const double largest =
        std::transform_reduce(column.sizes.begin(), column.sizes.end(), &factors[first], 0.0f,
                              std::ranges::max, std::multiplies());
    total += column.cost * largest * largest *
             (variances[first + column.sizes.size()] - variances[first]);
  }
  return total;
}

}  // namespace quench
