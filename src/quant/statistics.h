// What calibration remembers of a tensor, in memory that does not grow with the data.
#pragma once

#include <array>
#include <map>

#include "quench/tensor.h"

namespace quench {

class ChannelStatistics {
 public:
  static constexpr size_t kSampleRows = 192;

  // Whole rows of `channels` values. Those that are not finite are passed over.
  void add(std::span<const float> rows, size_t channels);

  bool empty() const { return sample_.empty(); }
  // For each channel.
  const std::vector<float>& largest() const { return largest_; }
  // The distinct rows with the lowest hashes, whatever order they came in.
  const std::map<uint64_t, std::vector<float>>& sample() const { return sample_; }

 private:
  std::vector<float> largest_;
  std::map<uint64_t, std::vector<float>> sample_;
};

// Of two halves of the samples, so that what is fitted to one can be measured on the other.
using SplitStatistics = std::array<ChannelStatistics, 2>;

}  // namespace quench
