// What calibration remembers of a tensor. It does not grow with the data, can be merged, and does
// not depend on the order of the samples, but for the rounding of sums in double.
#pragma once

#include <array>
#include <map>

#include "base/narrow_floats.h"
#include "quant/calibration/histogram.h"

namespace quench {

// Keeps the `most` entries with the lowest hashes: a random sample that any order gives alike.
template <class Value>
void keep_lowest(std::map<uint64_t, Value>& sample, size_t most) {
  while (sample.size() > most) sample.erase(std::prev(sample.end()));
}

// Of a tensor's last axis.
struct ChannelStatistics {
  static constexpr size_t kSampleRows = 192;

  int64_t rows = 0;
  // For each channel. All are zero without rows.
  std::vector<float> low;
  std::vector<float> high;
  std::vector<double> sums;
  std::vector<double> squares;
  // Distinct rows, by their hash.
  std::map<uint64_t, std::vector<BFloat16>> sample;

  explicit ChannelStatistics(size_t channels = 0)
      : low(channels), high(channels), sums(channels), squares(channels) {}

  size_t channels() const { return low.size(); }
  double mean(size_t channel) const { return sums[channel] / static_cast<double>(rows); }
  double variance(size_t channel) const;
  std::vector<float> largest_magnitudes() const;

  // The rows are finite.
  void add(std::span<const float* const> more);
  void merge(const ChannelStatistics& other);

  bool is_valid(size_t expected_channels) const;
  void fields(auto& f) { f(rows)(low)(high)(sums)(squares)(sample); }
};

// What calibration does with a row.
enum class RowUse : uint8_t { kFirstHalf, kSecondHalf, kSkip };

struct TensorStatistics {
  // Of two halves of the samples, so that what is fitted to one can be measured on the other.
  std::array<ChannelStatistics, 2> halves;
  // Of both.
  Histograms histograms;

  explicit TensorStatistics(size_t channels = 0)
      : halves{ChannelStatistics(channels), ChannelStatistics(channels)}, histograms(channels) {}

  size_t channels() const { return halves[0].channels(); }
  // With too few samples, one half may have them all.
  bool is_split() const { return halves[0].rows > 0 && halves[1].rows > 0; }
  // Of both halves, without their sample.
  ChannelStatistics whole() const;

  // With a use for each row. Rows that are not finite are passed over.
  void add(std::span<const float> values, std::span<const RowUse> uses);
  void merge(const TensorStatistics& other);

  bool is_valid(size_t expected_channels) const;
  void fields(auto& f) { f(halves[0])(halves[1])(histograms); }
};

}  // namespace quench
