// What calibration remembers of a tensor, in memory that does not grow with the data.
#pragma once

#include <map>

#include "quench/tensor.h"

namespace quench {

class ChannelStatistics {
 public:
  static constexpr size_t kSampleRows = 256;

  // f32, with channels along the last axis. Rows that are not finite are passed over.
  void add(const Tensor& tensor);

  bool empty() const { return sample_.empty(); }
  // For each channel.
  const std::vector<float>& largest() const { return largest_; }
  std::vector<float> root_mean_squares() const;
  // [rows, channels]: the distinct rows with the lowest hashes, whatever order they came in.
  Tensor sample() const;

 private:
  int64_t rows_ = 0;
  std::vector<float> largest_;
  std::vector<double> squares_;
  std::map<uint64_t, std::vector<float>> sample_;
};

}  // namespace quench
