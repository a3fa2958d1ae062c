// A tensor's statistics, arranged to tell what an encoding would do to it.
#pragma once

#include "quant/calibration/statistics.h"
#include "quant/encoding.h"

namespace quench {

// Rounding to e4m3 adds this share of a value's square: 2^-6 / 12 at the foot of an octave, and
// about half of that over the octave.
inline constexpr double kFloat8Noise = 7e-4;

class Distribution {
 public:
  // There must be rows.
  explicit Distribution(const TensorStatistics& statistics);

  const ChannelStatistics& whole() const { return whole_; }

  // Mean squared errors in the tensor's own units, summed over the channels with these weights.
  double rounding_error(const Encoding& encoding, std::span<const double> weights) const;
  double clipping_error(const Encoding& encoding, std::span<const double> weights) const;

  // How many of the shifted and divided values fall into each of `bins` equal parts of the
  // magnitudes up to `largest`. Zeros are left out.
  std::vector<double> magnitudes(const Encoding& encoding, double largest, size_t bins) const;

 private:
  // Its values are taken to be evenly spread.
  struct Bin {
    float low = 0;
    float high = 0;
    float count = 0;
  };

  ChannelStatistics whole_;
  // For each channel, in ascending order.
  std::vector<std::vector<Bin>> bins_;
  std::vector<double> nonzero_shares_;
};

}  // namespace quench
