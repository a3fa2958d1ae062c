#include "quant/repairs/smoothing.h"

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
ChannelEnergies rounding_energies(const Tensor& matrix, const ColumnFormat& format,
                                  std::span<const float> gains) {
  const Tensor rounded = dequantized(quantize_columns(matrix, format, gains));
  const auto columns = static_cast<size_t>(matrix.shape()[1]);
  ChannelEnergies energies;
  for (size_t k = 0; k < gains.size(); ++k) {
    const float* values = matrix.elements<float>().data() + k * columns;
    const float* nearest = rounded.elements<float>().data() + k * columns;
    double signal = 0;
    double error = 0;
    for (size_t j = 0; j < columns; ++j) {
      const double value = values[j] * gains[k];
      const double difference = value - nearest[j];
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
                     std::span<const float> factors, const Layer& layer) {
  std::vector<float> inverses;
  for (const float factor : factors) inverses.push_back(1 / factor);
  const ChannelEnergies x = rounding_energies(
      x_by_channel, {.norms = layer.is_chain_bounded(), .dtype = layer.dtype}, inverses);
  const ChannelEnergies w = rounding_energies(weights, layer.format(), factors);
  const double x_share = layer.scaling == Scaling::kNone ? 0 : 1;
  double total = 0;
  for (size_t k = 0; k < factors.size(); ++k)
    total += x_share * x.error[k] * w.signal[k] + x.signal[k] * w.error[k];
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

// Where only the weights are rounded, bias correction takes away what the means do.
bool is_mean_harmless(const Layer& layer) { return layer.scaling == Scaling::kNone; }

std::vector<float> channel_sizes(const ChannelStatistics& statistics, const Layer& layer) {
  if (!is_mean_harmless(layer)) return statistics.largest_magnitudes();
  std::vector<float> deviations;
  for (size_t k = 0; k < statistics.channels(); ++k)
    deviations.push_back(static_cast<float>(std::sqrt(statistics.variance(k))));
  return deviations;
}

// [channels, rows]. Rows above the median norm are scaled down to it, or a few would decide alone.
Tensor sample_by_channel(const ChannelStatistics& statistics, const Layer& layer) {
  const int64_t channels = std::ssize(statistics.low);
  Tensor rows(DType::kF32, {std::ssize(statistics.sample), channels});
  float* out = rows.mutable_elements<float>().data();
  for (const auto& [hash, row] : statistics.sample) {
    for (size_t k = 0; k < row.size(); ++k) {
      const double mean = is_mean_harmless(layer) ? statistics.mean(k) : 0;
      *out++ = static_cast<float>(static_cast<float>(row[k]) - mean);
    }
  }
  const std::vector<float> norms = row_norms(rows);
  const float median = median_of(norms);
  const std::span<float> values = rows.mutable_elements<float>();
  for (int64_t i = 0; i < rows.size(); ++i) values[i] /= std::max(norms[i / channels], median);
  return transposed(rows, {{1, 0}});
}

// (x / w) ^ strength, which at 0.5 makes the two sides alike and towards 0 leaves them as they are.
std::vector<float> factors_for(const std::vector<float>& x_sizes,
                               std::span<const float> weight_sizes, float strength) {
  std::vector<float> factors = relative_sizes(x_sizes, kSmallestChannel);
  for (size_t k = 0; k < factors.size(); ++k) {
    factors[k] = std::pow(factors[k] / weight_sizes[k], strength);
  }
  return factors;
}

}  // namespace

std::vector<float> row_norms(const Tensor& matrix) {
  const int64_t columns = matrix.shape()[1];
  std::vector<float> norms;
  for (int64_t first = 0; first < matrix.size(); first += columns) {
    norms.push_back(norm_of(matrix.elements<float>().subspan(first, columns)));
  }
  return norms;
}

std::vector<float> relative_sizes(std::vector<float> sizes, float smallest) {
  const float median = median_of(sizes);
  for (float& size : sizes) size = std::clamp(size / median, smallest, 1e6f);
  return sizes;
}

std::vector<float> choose_smoothing(const TensorStatistics& activations, const Tensor& weights,
                                    const Layer& layer) {
  // A single sample has to be measured on itself.
  const auto& halves = activations.halves;
  const ChannelStatistics& first = halves[halves[0].rows == 0 ? 1 : 0];
  const ChannelStatistics& second = halves[halves[1].rows == 0 ? 0 : 1];
  if (first.rows == 0) return {};
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const int64_t step = ceil_div(columns, kSampleColumns);
  const Tensor some_weights =
      strided_copy(weights, {depth, ceil_div(columns, step)}, {{columns, step}});
  const std::vector<float> weight_sizes = relative_sizes(row_norms(weights), kSmallestChannel);
  const Tensor first_rows = sample_by_channel(first, layer);
  const Tensor second_rows = sample_by_channel(second, layer);
  const auto error_with = [&](std::span<const float> from_first,
                              std::span<const float> from_second) {
    return product_error(second_rows, some_weights, from_first, layer) +
           product_error(first_rows, some_weights, from_second, layer);
  };

  const std::vector<float> ones(depth, 1);
  double least_error = kLeastGain * error_with(ones, ones);
  std::optional<float> best;
  for (const float strength : {0.2f, 0.35f, 0.5f, 0.65f, 0.8f}) {
    const double error =
        error_with(factors_for(channel_sizes(first, layer), weight_sizes, strength),
                   factors_for(channel_sizes(second, layer), weight_sizes, strength));
    if (!(error < least_error)) continue;
    least_error = error;
    best = strength;
  }
  if (!best) return {};
  return factors_for(channel_sizes(activations.whole(), layer), weight_sizes, *best);
}

}  // namespace quench
