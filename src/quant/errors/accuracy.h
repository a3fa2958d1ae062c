// Top-1 accuracy of two models on the same samples.
#pragma once

#include "quench/measure.h"

namespace quench {

// With Wilson's interval.
Estimate share_of(double count, double samples);
// The share gained less the share lost, of paired samples, with Agresti and Min's interval.
Estimate change_of(double gained, double lost, double samples);

class AccuracyCounts {
 public:
  // Both scores are [samples, classes]. Fails on a label that is no class.
  void add(const Tensor& scores, const Tensor& reference_scores, std::span<const int64_t> labels);

  // There must have been a sample.
  Accuracy estimates() const;

 private:
  // Samples that each model got right.
  double both_ = 0;
  double only_model_ = 0;
  double only_reference_ = 0;
  double samples_ = 0;
};

}  // namespace quench
