// How each channel's values are spread, in memory that does not grow with their number.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace quench {

// A bin is a float's sign, exponent and first three bits of mantissa. Each channel keeps the eight
// octaves up to its largest magnitude, and its last bin takes all that is smaller. So the counts do
// not depend on the order of the values. Zeros are not counted.
class Histograms {
 public:
  static constexpr int kBins = 64;

  // Of magnitudes.
  struct Bin {
    float low = 0;
    float high = 0;
    uint32_t count = 0;
  };

  explicit Histograms(size_t channels = 0) : tops_(channels), counts_(channels * 2 * kBins) {}

  // Makes room for magnitudes up to `largest`.
  void extend(size_t channel, float largest) { raise_top(channel, key_of(largest)); }
  // There must be room for each value.
  void add(std::span<const float* const> rows);
  void merge(Histograms other);

  // Bin 0 has the largest magnitudes.
  Bin bin(size_t channel, bool negative, int index) const {
    const int32_t key = std::max(tops_[channel] - index, 0);
    return {index == kBins - 1 ? 0 : edge_of(key), edge_of(key + 1),
            counts_[(channel * 2 + (negative ? 1 : 0)) * kBins + index]};
  }
  double nonzero_count(size_t channel) const;

  bool is_valid(size_t channels) const;
  void fields(auto& f) { f(tops_)(counts_); }

 private:
  static constexpr int kDroppedBits = 20;

  static int32_t key_of(float value) {
    return (std::bit_cast<int32_t>(value) & INT32_MAX) >> kDroppedBits;
  }
  static float edge_of(int32_t key) { return std::bit_cast<float>(key << kDroppedBits); }
  void raise_top(size_t channel, int32_t top);

  std::vector<int32_t> tops_;
  // [channel, sign, bin]. They saturate.
  std::vector<uint32_t> counts_;
};

}  // namespace quench
