#include "quant/calibration/distribution.h"

#include <cmath>
#include <numeric>

namespace quench {
namespace {

// The mean of max(x, 0)^2 for x spread evenly from `low` to the positive `high`.
double mean_square_above_zero(double low, double high) {
  if (low >= 0) return (low * low + low * high + high * high) / 3;
  return high * high * high / (3 * (high - low));
}

// Spreads `count` evenly over low..high, in units of bins, as steps of a running sum.
void spread(double low, double high, double count, std::span<double> steps) {
  const auto last = static_cast<double>(steps.size() - 2);
  const auto first = static_cast<size_t>(std::clamp(low, 0.0, last));
  const auto end = static_cast<size_t>(std::clamp(high, 0.0, last)) + 1;
  steps[first] += count / static_cast<double>(end - first);
  steps[end] -= count / static_cast<double>(end - first);
}

}  // namespace

Distribution::Distribution(const TensorStatistics& statistics)
    : whole_(statistics.whole()), bins_(whole_.channels()) {
  const Histograms& histograms = statistics.histograms;
  for (size_t k = 0; k < bins_.size(); ++k) {
    const float low = whole_.low[k];
    const float high = whole_.high[k];
    std::vector<Bin>& bins = bins_[k];
    for (int i = 0; i < 2 * Histograms::kBins; ++i) {
      const bool negative = i < Histograms::kBins;
      const auto [from, to, count] =
          histograms.bin(k, negative, negative ? i : 2 * Histograms::kBins - 1 - i);
      if (count == 0) continue;
      bins.push_back({std::clamp(negative ? -to : from, low, high),
                      std::clamp(negative ? -from : to, low, high), static_cast<float>(count)});
    }
    // One value is known to lie at each end.
    if (!bins.empty() && high != 0) {
      bins.back().count -= 1;
      bins.push_back({high, high, 1});
    }
    if (!bins.empty() && low != 0 && bins.front().count >= 1) {
      bins.front().count -= 1;
      bins.insert(bins.begin(), {low, low, 1});
    }
    nonzero_shares_.push_back(histograms.nonzero_count(k) / static_cast<double>(whole_.rows));
  }
}

double Distribution::rounding_error(const Encoding& encoding,
                                    std::span<const double> weights) const {
  const bool is_integer = encoding.dtype == DType::kU8;
  const double unit = is_integer ? encoding.scale : encoding.scale * 0x1p-9;
  double total = 0;
  for (size_t k = 0; k < bins_.size(); ++k) {
    const double step = unit * encoding.factors[k];
    const double offset = whole_.mean(k) - encoding.shifts[k];
    const double energy = whole_.variance(k) + offset * offset;
    // Zeros are exact, and what rounds to zero loses no more than itself.
    const double share = encoding.shifts[k] == 0 ? nonzero_shares_[k] : 1;
    const double error = std::min(share * step * step / 12, energy);
    total += weights[k] * (is_integer ? error : error + kFloat8Noise * energy);
  }
  return total;
}

double Distribution::clipping_error(const Encoding& encoding,
                                    std::span<const double> weights) const {
  double total = 0;
  for (size_t k = 0; k < bins_.size(); ++k) {
    const auto [low, high] = encoding.limits(k);
    double error = 0;
    for (auto bin = bins_[k].rbegin(); bin != bins_[k].rend() && bin->high > high; ++bin)
      error += bin->count * mean_square_above_zero(bin->low - high, bin->high - high);
    for (auto bin = bins_[k].begin(); bin != bins_[k].end() && bin->low < low; ++bin)
      error += bin->count * mean_square_above_zero(low - bin->high, low - bin->low);
    total += weights[k] * error;
  }
  return total / static_cast<double>(whole_.rows);
}

std::vector<double> Distribution::magnitudes(const Encoding& encoding, double largest,
                                             size_t bins) const {
  std::vector<double> counts(bins + 1);
  for (size_t k = 0; k < bins_.size(); ++k) {
    const double per_unit = static_cast<double>(bins) / (largest * encoding.factors[k]);
    for (const Bin& bin : bins_[k]) {
      const double low = (double{bin.low} - encoding.shifts[k]) * per_unit;
      const double high = (double{bin.high} - encoding.shifts[k]) * per_unit;
      spread(std::max({low, -high, 0.0}), std::max(-low, high), bin.count, counts);
    }
  }
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  counts.pop_back();
  for (double& count : counts) count = std::max(count, 0.0);
  return counts;
}

}  // namespace quench
