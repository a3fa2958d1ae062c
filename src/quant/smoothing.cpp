#include "quant/smoothing.h"

#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "base/checked.h"
#include "quant/columns.h"

namespace quench {
namespace {

constexpr int64_t kSampleColumns = 128;
// Smoothing must cut the error by more than the sample's noise, since it may cost a multiply.
constexpr double kLeastGain = 0.97;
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
    double signal = 0;
    double error = 0;
    for (size_t j = 0, i = k * scales.size(); j < scales.size(); ++j, ++i) {
      const double value = matrix.elements<float>()[i] * gains[k];
      const double difference =
          value - static_cast<float>(rounded.values.elements<int8_t>()[i]) * scales[j];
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

// Each over the median, within bounds that keep the factors far from overflow.
std::vector<float> relative(std::vector<float> sizes) {
  std::vector<float> sorted = sizes;
  std::erase(sorted, 0.0f);
  std::ranges::sort(sorted);
  const float median = sorted.empty() ? 1 : sorted[sorted.size() / 2];
  for (float& size : sizes) size = std::clamp(size / median, kSmallestChannel, 1e6f);
  return sizes;
}

struct ChannelSizes {
  std::vector<float> x;
  std::vector<float> w;
};

std::array<ChannelSizes, 2> channel_sizes(const ChannelStatistics& activations,
                                          const Tensor& weights) {
  const int64_t columns = weights.shape()[1];
  std::vector<float> largest;
  std::vector<float> norms;
  for (int64_t k = 0; k < weights.shape()[0]; ++k) {
    float size = 0;
    double squares = 0;
    for (const float value : weights.elements<float>().subspan(k * columns, columns)) {
      size = std::max(size, std::abs(value));
      squares += double{value} * value;
    }
    largest.push_back(size);
    norms.push_back(static_cast<float>(std::sqrt(squares / static_cast<double>(columns))));
  }
  return {{{relative(activations.largest()), relative(largest)},
           {relative(activations.root_mean_squares()), relative(norms)}}};
}

}  // namespace

std::vector<float> choose_smoothing(const ChannelStatistics& activations, const Tensor& weights,
                                    bool chain_bounded) {
  if (activations.empty()) return {};
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const int64_t step = ceil_div(columns, kSampleColumns);
  const Tensor some_weights =
      strided_copy(weights, {depth, ceil_div(columns, step)}, {{columns, step}});
  const Tensor x_by_channel = transposed(activations.sample(), {{1, 0}});

  std::vector<float> factors(depth, 1);
  std::vector<float> best;
  double least_error =
      kLeastGain * product_error(x_by_channel, some_weights, factors, chain_bounded);
  for (const ChannelSizes& sizes : channel_sizes(activations, weights)) {
    for (const float strength : {0.35f, 0.5f, 0.65f, 0.8f}) {
      for (int64_t k = 0; k < depth; ++k)
        factors[k] = std::pow(sizes.x[k], strength) / std::pow(sizes.w[k], 1 - strength);
      const double error = product_error(x_by_channel, some_weights, factors, chain_bounded);
      if (!(error < least_error)) continue;
      least_error = error;
      best = factors;
    }
  }
  return best;
}

}  // namespace quench
