// Top-1 accuracy of two models on the same samples.
#pragma once

#include "quench/measure.h"

namespace quench {

class AccuracyCounts {
 public:
  // Both scores are [samples, classes]. Fails on a label that is no class.
  void add(const Tensor& scores, const Tensor& reference_scores, std::span<const int64_t> labels);

  // Wilson's intervals, and Agresti and Min's for the change. There must have been a sample.
  Accuracy estimates() const;

 private:
  // Samples that each model got right.
  double both_ = 0;
  double only_model_ = 0;
  double only_reference_ = 0;
  double samples_ = 0;
};

}  // namespace quench
