#include "quant/calibration/statistics.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "quant/columns.h"

namespace quench {
namespace {

void add_totals(ChannelStatistics& into, const ChannelStatistics& other) {
  if (other.rows == 0) return;
  for (size_t k = 0; k < into.channels(); ++k) {
    into.low[k] = into.rows == 0 ? other.low[k] : std::min(into.low[k], other.low[k]);
    into.high[k] = into.rows == 0 ? other.high[k] : std::max(into.high[k], other.high[k]);
    into.sums[k] += other.sums[k];
    into.squares[k] += other.squares[k];
  }
  into.rows += other.rows;
}

// Truncated, as rounding could overflow.
std::vector<BFloat16> shortened(std::span<const float> row) {
  std::vector<BFloat16> result(row.size());
  for (size_t k = 0; k < row.size(); ++k)
    result[k].bits = static_cast<uint16_t>(std::bit_cast<uint32_t>(row[k]) >> 16);
  return result;
}

}  // namespace

double ChannelStatistics::variance(size_t channel) const {
  return std::max(squares[channel] / static_cast<double>(rows) - mean(channel) * mean(channel),
                  0.0);
}

std::vector<float> ChannelStatistics::largest_magnitudes() const {
  std::vector<float> largest(channels());
  for (size_t k = 0; k < channels(); ++k) largest[k] = std::max(-low[k], high[k]);
  return largest;
}

void ChannelStatistics::add(std::span<const float* const> more) {
  const size_t size = channels();
  for (const float* row : more) {
    if (rows++ == 0) high = low = {row, row + size};
    for (size_t k = 0; k < size; ++k) {
      low[k] = std::min(low[k], row[k]);
      high[k] = std::max(high[k], row[k]);
    }
    for (size_t k = 0; k < size; ++k) {
      const double value = row[k];
      sums[k] += value;
      squares[k] += value * value;
    }
    const uint64_t hash = hash_bytes(std::as_bytes(std::span(row, size)));
    if (sample.size() == kSampleRows && hash >= sample.rbegin()->first) continue;
    sample.try_emplace(hash, shortened({row, size}));
    keep_lowest(sample, kSampleRows);
  }
}

void ChannelStatistics::merge(const ChannelStatistics& other) {
  add_totals(*this, other);
  sample.insert(other.sample.begin(), other.sample.end());
  keep_lowest(sample, kSampleRows);
}

bool ChannelStatistics::is_valid(size_t expected_channels) const {
  const auto fits = [&](const auto& values) {
    return values.size() == expected_channels && std::ranges::all_of(values, [](auto value) {
             return std::abs(static_cast<double>(value)) < 1e200;
           });
  };
  const auto row_fits = [&](const auto& entry) {
    return entry.second.size() == expected_channels &&
           std::ranges::all_of(entry.second,
                               [](BFloat16 x) { return std::isfinite(static_cast<float>(x)); });
  };
  return rows >= 0 && rows < int64_t{1} << 52 && (rows == 0) == sample.empty() && fits(low) &&
         fits(high) && fits(sums) && fits(squares) && std::ranges::all_of(sample, row_fits) &&
         std::ranges::equal(low, high, std::less_equal());
}

ChannelStatistics TensorStatistics::whole() const {
  ChannelStatistics both(channels());
  for (const ChannelStatistics& half : halves) add_totals(both, half);
  return both;
}

void TensorStatistics::add(std::span<const float> values, std::span<const RowUse> uses) {
  const size_t size = channels();
  std::array<std::vector<const float*>, 2> rows;
  for (size_t i = 0; i < uses.size(); ++i) {
    const std::span<const float> row = values.subspan(i * size, size);
    if (uses[i] != RowUse::kSkip && all_finite(row))
      rows[static_cast<size_t>(uses[i])].push_back(row.data());
  }
  for (size_t half = 0; half < 2; ++half) {
    if (rows[half].empty()) continue;
    halves[half].add(rows[half]);
    const std::vector<float> largest = halves[half].largest_magnitudes();
    for (size_t k = 0; k < size; ++k) histograms.extend(k, largest[k]);
    histograms.add(rows[half]);
  }
}

void TensorStatistics::merge(const TensorStatistics& other) {
  for (size_t half = 0; half < 2; ++half) halves[half].merge(other.halves[half]);
  histograms.merge(other.histograms);
}

bool TensorStatistics::is_valid(size_t expected_channels) const {
  return halves[0].is_valid(expected_channels) && halves[1].is_valid(expected_channels) &&
         histograms.is_valid(expected_channels);
}

}  // namespace quench
