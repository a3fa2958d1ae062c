#include "quant/calibration/ranges.h"

#include <cmath>
#include <numeric>

namespace quench {
namespace {

constexpr size_t kBins = 2048;
// The limits that are tried lie this many bins apart.
constexpr size_t kStride = 16;
// The 99.99th percentile.
constexpr double kClippedShare = 1e-4;

size_t bins_within_percentile(std::span<const double> counts, double values) {
  size_t kept = counts.size();
  double allowed = values * kClippedShare;
  while (kept > 1 && counts[kept - 1] <= allowed) allowed -= counts[--kept];
  return kept;
}

// Kullback-Leibler, between the first `kept` bins with the clipped values in their last, and the
// same bins after rounding to `levels`.
double divergence(std::span<const double> counts, size_t kept, size_t levels) {
  constexpr double kEmpty = 1e-6;
  const double inside = std::accumulate(counts.begin(), counts.begin() + std::ptrdiff_t(kept), 0.0);
  const double all = std::accumulate(counts.begin(), counts.end(), 0.0);
  if (inside <= 0) return INFINITY;
  double total = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept / levels;
    const std::span<const double> bins = counts.subspan(first, (level + 1) * kept / levels - first);
    const auto filled = std::ranges::count_if(bins, [](double count) { return count > kEmpty; });
    const double mean =
        std::accumulate(bins.begin(), bins.end(), 0.0) / std::max(static_cast<double>(filled), 1.0);
    for (size_t i = 0; i < bins.size(); ++i) {
      const double share = (first + i + 1 == kept ? bins[i] + all - inside : bins[i]) / all;
      if (share * all > kEmpty) total += share * std::log(share * inside / std::max(mean, kEmpty));
    }
  }
  return total;
}

// The number of bins, from `least` on, with the lowest cost; of equals, the largest.
template <class Cost>
size_t cheapest(size_t least, const Cost& cost) {
  size_t best = kBins;
  double lowest = INFINITY;
  for (size_t kept = kBins; kept >= least; kept -= kStride) {
    const double own = cost(kept);
    if (own >= lowest) continue;
    lowest = own;
    best = kept;
  }
  return best;
}

Range first_bins(const Range& full, size_t kept) {
  return full.clipped_at(full.largest() * static_cast<double>(kept) / kBins);
}

size_t bins_of_least_error(const Distribution& values, Encoding encoding, const Range& full) {
  std::vector<double> weights;
  for (const double factor : encoding.factors) weights.push_back(1 / (factor * factor));
  return cheapest(kStride, [&](size_t kept) {
    encoding.cover(first_bins(full, kept));
    return values.rounding_error(encoding, weights) + values.clipping_error(encoding, weights);
  });
}

}  // namespace

Range range_by(RangeMethod method, const Distribution& values, const Encoding& encoding) {
  const ChannelStatistics& whole = values.whole();
  const Range full = encoding.range_of(whole.low, whole.high);
  if (method == RangeMethod::kAuto || method == RangeMethod::kMinMax || full.largest() == 0)
    return full;
  if (method == RangeMethod::kMse)
    return first_bins(full, bins_of_least_error(values, encoding, full));
  const std::vector<double> counts = values.magnitudes(encoding, full.largest(), kBins);
  if (method == RangeMethod::kPercentile) {
    const double all = static_cast<double>(whole.rows) * static_cast<double>(whole.channels());
    return first_bins(full, bins_within_percentile(counts, all));
  }
  const auto levels = static_cast<size_t>(256 * full.largest() / (full.high - full.low));
  return first_bins(
      full, cheapest(2 * levels, [&](size_t kept) { return divergence(counts, kept, levels); }));
}

}  // namespace quench
