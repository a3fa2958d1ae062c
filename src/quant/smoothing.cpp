#include "quant/smoothing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arrays.h"
#include "base/checked.h"
#include "quant/columns.h"

namespace quench {
namespace {

constexpr int64_t kSampleColumns = 256;
// Smoothing must cut the error by more than the sample's noise.
constexpr double kLeastGain = 0.9;
// A channel that was silent on the calibration data may not be so later: none counts as smaller
// than this share of the median channel.
constexpr float kSmallestChannel = 0.25f;

struct ChannelEnergies {
  std::vector<double> signal;
  std::vector<double> error;
};

// For each row of `matrix` [K, N] times its gain: the sums of its squares and of its rounding
// errors'.
ChannelEnergies rounding_energies(const Tensor& matrix, const ColumnBounds& bounds,
                                  std::span<const float> gains) {
  const QuantizedColumns rounded = quantize_columns(matrix, bounds, gains);
  const std::span<const float> scales = rounded.scales.elements<float>();
  ChannelEnergies energies;
  for (size_t k = 0; k < gains.size(); ++k) {
    const float* values = matrix.elements<float>().data() + k * scales.size();
    const int8_t* bytes = rounded.values.elements<int8_t>().data() + k * scales.size();
    double signal = 0;
    double error = 0;
    for (size_t j = 0; j < scales.size(); ++j) {
      const double value = values[j] * gains[k];
      const double difference = value - static_cast<float>(bytes[j]) * scales[j];
      signal += value * value;
      error += difference * difference;
    }
    energies.signal.push_back(signal);
    energies.error.push_back(error);
  }
  return energies;
}

// The energy of the product's error. Channels round independently, so their shares add up.
double product_error(const Tensor& x_by_channel, const Tensor& weights,
                     std::span<const float> factors, bool chain_bounded) {
  std::vector<float> inverses;
  for (const float factor : factors) inverses.push_back(1 / factor);
  const ChannelEnergies x = rounding_energies(x_by_channel, {.norms = chain_bounded}, inverses);
  const ChannelEnergies w = rounding_energies(weights, {chain_bounded, chain_bounded}, factors);
  double total = 0;
  for (size_t k = 0; k < factors.size(); ++k)
    total += x.error[k] * w.signal[k] + x.signal[k] * w.error[k];
  return total;
}

float norm_of(std::span<const float> values) {
  const double squares = std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                                               [](double x) { return x * x; });
  return static_cast<float>(
      std::min<double>(std::sqrt(squares), std::numeric_limits<float>::max()));
}

// Of those that are not zero.
float median_of(std::vector<float> sizes) {
  std::erase(sizes, 0.0f);
  std::ranges::sort(sizes);
  return sizes.empty() ? 1 : sizes[sizes.size() / 2];
}

// Each over the median, within bounds that keep the factors far from overflow.
std::vector<float> relative(std::vector<float> sizes) {
  const float median = median_of(sizes);
  for (float& size : sizes) size = std::clamp(size / median, kSmallestChannel, 1e6f);
  return sizes;
}

// [channels, rows]. Rows above the median norm are scaled down to it, or a few would decide alone.
Tensor sample_by_channel(const ChannelStatistics& statistics) {
  std::vector<float> norms;
  for (const auto& [hash, row] : statistics.sample()) {
    norms.push_back(norm_of(row));
  }
  const float median = median_of(norms);
  Tensor rows(DType::kF32, {std::ssize(norms), std::ssize(statistics.largest())});
  float* out = rows.mutable_elements<float>().data();
  auto norm = norms.begin();
  for (const auto& [hash, row] : statistics.sample()) {
    const float divisor = std::max(*norm++, median);
    for (const float value : row) *out++ = value / divisor;
  }
  return transposed(rows, {{1, 0}});
}

std::vector<float> row_norms(const Tensor& weights) {
  const int64_t columns = weights.shape()[1];
  std::vector<float> norms;
  for (int64_t first = 0; first < weights.size(); first += columns) {
    norms.push_back(norm_of(weights.elements<float>().subspan(first, columns)));
  }
  return norms;
}

// (x / w) ^ strength, which at 0.5 makes the two sides alike and towards 0 leaves them as they are.
std::vector<float> factors_for(const std::vector<float>& x_sizes,
                               std::span<const float> weight_sizes, float strength) {
  std::vector<float> factors = relative(x_sizes);
  for (size_t k = 0; k < factors.size(); ++k) {
    factors[k] = std::pow(factors[k] / weight_sizes[k], strength);
  }
  return factors;
}

}  // namespace

std::vector<float> choose_smoothing(const SplitStatistics& activations, const Tensor& weights,
                                    bool chain_bounded) {
  // A single sample has to be measured on itself.
  const ChannelStatistics& first = activations[activations[0].empty() ? 1 : 0];
  const ChannelStatistics& second = activations[activations[1].empty() ? 0 : 1];
  if (first.empty()) return {};
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const int64_t step = ceil_div(columns, kSampleColumns);
  const Tensor some_weights =
      strided_copy(weights, {depth, ceil_div(columns, step)}, {{columns, step}});
  const std::vector<float> weight_sizes = relative(row_norms(weights));
  const Tensor first_rows = sample_by_channel(first);
  const Tensor second_rows = sample_by_channel(second);
  const auto error_with = [&](std::span<const float> from_first,
                              std::span<const float> from_second) {
    return product_error(second_rows, some_weights, from_first, chain_bounded) +
           product_error(first_rows, some_weights, from_second, chain_bounded);
  };

  const std::vector<float> ones(depth, 1);
  double least_error = kLeastGain * error_with(ones, ones);
  std::optional<float> best;
  for (const float strength : {0.2f, 0.35f, 0.5f, 0.65f, 0.8f}) {
    const double error = error_with(factors_for(first.largest(), weight_sizes, strength),
                                    factors_for(second.largest(), weight_sizes, strength));
    if (!(error < least_error)) continue;
    least_error = error;
    best = strength;
  }
  if (!best) return {};
  std::vector<float> largest(depth);
  std::ranges::transform(first.largest(), second.largest(), largest.begin(), std::ranges::max);
  return factors_for(largest, weight_sizes, *best);
}

}  // namespace quench
