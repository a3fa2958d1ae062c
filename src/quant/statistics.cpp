#include "quant/statistics.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "quant/columns.h"

namespace quench {

void ChannelStatistics::add(const Tensor& tensor) {
  const int64_t channels = tensor.shape().back();
  largest_.resize(channels);
  squares_.resize(channels);
  for (int64_t first = 0; first < tensor.size(); first += channels) {
    const std::span<const float> row = tensor.elements<float>().subspan(first, channels);
    if (!all_finite(row)) continue;
    ++rows_;
    for (int64_t k = 0; k < channels; ++k) {
      largest_[k] = std::max(largest_[k], std::abs(row[k]));
      squares_[k] += double{row[k]} * row[k];
    }
    const uint64_t hash = hash_bytes(std::as_bytes(row));
    if (sample_.size() == kSampleRows && hash >= sample_.rbegin()->first) continue;
    sample_.try_emplace(hash, row.begin(), row.end());
    if (sample_.size() > kSampleRows) sample_.erase(std::prev(sample_.end()));
  }
}

std::vector<float> ChannelStatistics::root_mean_squares() const {
  std::vector<float> roots;
  for (const double sum : squares_)
    roots.push_back(static_cast<float>(std::sqrt(sum / static_cast<double>(rows_))));
  return roots;
}

Tensor ChannelStatistics::sample() const {
  Tensor rows(DType::kF32, {std::ssize(sample_), std::ssize(largest_)});
  float* out = rows.mutable_elements<float>().data();
  for (const auto& [hash, row] : sample_) out = std::ranges::copy(row, out).out;
  return rows;
}

}  // namespace quench
