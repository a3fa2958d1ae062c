// How the errors of a tensor and of their own weights show in the layers that read it. Each layer's
// error counts relative to the variance of its result, and channels round independently.
#pragma once

#include "quant/calibration/distribution.h"
#include "quant/layers.h"

namespace quench {

class Readers {
 public:
  explicit Readers(const Distribution& values)
      : values_(values), importances_(values.whole().channels()) {}

  void add_layer(const LayerWeights& weights, DType dtype);
  // A sum, a pool or a Concat.
  void add_carrier();

  // What a unit of squared error costs in each channel.
  const std::vector<double>& importances() const { return importances_; }
  // The cost of rounding the weights, once they have taken in these factors.
  double weight_error(std::span<const float> factors) const;

 private:
  struct Column {
    size_t first_channel = 0;
    // For each channel of its group, the largest of its taps.
    std::vector<float> sizes;
    // What a unit of variance costs, for each squared step of rounding.
    double cost = 0;
  };

  const Distribution& values_;
  std::vector<double> importances_;
  // A sample of all layers' columns.
  std::vector<Column> columns_;
};

}  // namespace quench
