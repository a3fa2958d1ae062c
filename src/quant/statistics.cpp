#include "quant/statistics.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "quant/columns.h"

namespace quench {

void ChannelStatistics::add(std::span<const float> rows, size_t channels) {
  largest_.resize(channels);
  for (size_t first = 0; first < rows.size(); first += channels) {
    const std::span<const float> row = rows.subspan(first, channels);
    if (!all_finite(row)) continue;
    for (size_t k = 0; k < channels; ++k) largest_[k] = std::max(largest_[k], std::abs(row[k]));
    const uint64_t hash = hash_bytes(std::as_bytes(row));
    if (sample_.size() == kSampleRows && hash >= sample_.rbegin()->first) continue;
    sample_.try_emplace(hash, row.begin(), row.end());
    if (sample_.size() > kSampleRows) sample_.erase(std::prev(sample_.end()));
  }
}

}  // namespace quench
