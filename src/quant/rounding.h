// A layer's weights in 8 bits, and what must be added to its result to make up for that.
#pragma once

#include "quant/calibration/statistics.h"
#include "quant/layers.h"

namespace quench {

// The layer computes ((x - shifts) / factors) * weights + bias.
struct RoundedLayer {
  // For each input channel; either may be empty.
  std::vector<float> factors;
  std::vector<float> shifts;
  QuantizedColumns weights;
  // For each column, or empty.
  std::vector<float> bias;
  bool is_bias_corrected = false;
  bool is_compensated = false;
};

// For each group and each row of the weights, the factor of its channel; none without factors.
std::vector<float> row_gains(const LayerWeights& weights, std::span<const float> factors);

QuantizedColumns round_to_nearest(const LayerWeights& weights, const ColumnFormat& format,
                                  std::span<const float> factors);

// Gives back the shifts. Also takes away the mean error that the rounded weights leave, if the mean
// of one half of the samples predicts that of the other.
void set_bias(const LayerWeights& weights, const TensorStatistics& activations,
              RoundedLayer& layer);

}  // namespace quench
