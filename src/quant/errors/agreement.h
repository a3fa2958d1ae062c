// How closely one output follows its reference, over any number of batches.
#pragma once

#include <optional>

#include "quench/tensor.h"

namespace quench {

// The class with the highest score in each row of [samples, classes]; none for any other shape.
std::optional<std::vector<int64_t>> top_classes(const Tensor& scores);

// Whether the shape of `output` starts with that of `mask`.
bool can_mask(const Tensor& mask, const Tensor& output);

// The two sums of an SNR.
class ErrorEnergy {
 public:
  // These rows, along the last axis, of two tensors of one size. Values that the reference has as
  // NaN or infinite are left out.
  void add(const Tensor& result, const Tensor& reference, std::span<const int64_t> rows);

  void merge(const ErrorEnergy& other) {
    signal_ += other.signal_;
    error_ += other.error_;
    is_empty_ = is_empty_ && other.is_empty_;
  }

  bool empty() const { return is_empty_; }
  // Infinite where there is no error; minus infinity if the result alone was NaN or infinite.
  double snr_db() const;

 private:
  double signal_ = 0;
  double error_ = 0;
  bool is_empty_ = true;
};

class Agreement {
 public:
  // The two have one shape, with samples along axis 0. If the shape of `mask` is the start of
  // theirs, positions where it is zero are left out.
  void add(const Tensor& result, const Tensor& reference, const Tensor* mask = nullptr);

  // 10 log10(signal / error). Infinite where there is no error; minus infinity if a value is NaN or
  // infinite on one side only.
  double snr_db() const;
  // The mean over samples.
  double cosine() const { return samples_ > 0 ? cosines_ / static_cast<double>(samples_) : 1; }
  // The share of samples with the same top class, for outputs that have classes.
  std::optional<double> top1_agreement() const;
  bool was_masked() const { return was_masked_; }
  // Counts of values: those that were compared, and those that were the same NaN or infinity.
  int64_t compared() const { return compared_; }
  int64_t not_finite() const { return not_finite_; }

 private:
  double signal_ = 0;
  double error_ = 0;
  double cosines_ = 0;
  int64_t compared_ = 0;
  int64_t not_finite_ = 0;
  int64_t samples_ = 0;
  int64_t classified_ = 0;
  int64_t same_class_ = 0;
  bool was_masked_ = false;
};

}  // namespace quench
