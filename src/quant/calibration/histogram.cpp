#include "quant/calibration/histogram.h"

#include <limits>
#include <numeric>
#include <utility>

namespace quench {
namespace {

// Their counts fill half of the first-level cache.
constexpr size_t kChannelsAtOnce = 32;

uint32_t saturated_sum(uint32_t a, uint32_t b) {
  return static_cast<uint32_t>(std::min<uint64_t>(uint64_t{a} + b, UINT32_MAX));
}

}  // namespace

void Histograms::raise_top(size_t channel, int32_t top) {
  if (top <= tops_[channel]) return;
  const int32_t rise = top - std::exchange(tops_[channel], top);
  for (size_t side = 2 * channel; side < 2 * channel + 2; ++side) {
    uint32_t* counts = counts_.data() + side * kBins;
    for (int from = kBins - 2; from >= 0; --from) {
      uint32_t& to = counts[std::min(from + rise, kBins - 1)];
      to = saturated_sum(to, std::exchange(counts[from], 0));
    }
  }
}

void Histograms::add(std::span<const float* const> rows) {
  const int32_t* tops = tops_.data();
  uint32_t* counts = counts_.data();
  for (size_t first = 0; first < tops_.size(); first += kChannelsAtOnce) {
    const size_t end = std::min(tops_.size(), first + kChannelsAtOnce);
    for (const float* row : rows) {
      for (size_t k = first; k < end; ++k) {
        const auto bits = std::bit_cast<uint32_t>(row[k]);
        const int32_t index = std::min(tops[k] - key_of(row[k]), kBins - 1);
        uint32_t& count = counts[(2 * k + (bits >> 31)) * kBins + index];
        count += static_cast<uint32_t>(bits << 1 != 0) & static_cast<uint32_t>(count != UINT32_MAX);
      }
    }
  }
}

void Histograms::merge(Histograms other) {
  for (size_t k = 0; k < tops_.size(); ++k) {
    raise_top(k, other.tops_[k]);
    other.raise_top(k, tops_[k]);
  }
  std::ranges::transform(counts_, other.counts_, counts_.begin(), saturated_sum);
}

double Histograms::nonzero_count(size_t channel) const {
  const auto counts = std::span(counts_).subspan(channel * 2 * kBins, size_t{2} * kBins);
  return std::accumulate(counts.begin(), counts.end(), 0.0);
}

bool Histograms::is_valid(size_t channels) const {
  return tops_.size() == channels && counts_.size() == channels * 2 * kBins &&
         std::ranges::all_of(tops_, [](int32_t top) {
           return top >= 0 && top <= key_of(std::numeric_limits<float>::max());
         });
}

}  // namespace quench
