// The second moments of what a layer multiplies by its weights: rows, or a convolution's patches.
#pragma once

#include <random>

#include "data/batches.h"
#include "quant/matrices.h"

namespace quench {

class Moments {
 public:
  // For the MatMul or Conv `layer`, whose inputs are divided by the gains, if any: K for each
  // group.
  Moments(const Graph& graph, const Node& layer, std::span<const float> gains);

  // What it takes at most.
  static int64_t bytes_for(const Graph& graph, const Node& layer);

  // Takes a share of the layer's input `x` that grows with the batch's share of the data.
  void add(const Tensor& x, const data::Batch& batch, const Tensor* mask, Multiplier& multiplier);
  // To be called once, after the last batch.
  void finish(Multiplier& multiplier);

  int64_t groups() const { return groups_; }
  // The number that are in the sums.
  int64_t rows() const { return rows_; }
  // [K, K], valid on and above the diagonal.
  Tensor sums(int64_t group) const { return sums_.rows(group * depth_, depth_); }
  // [rows, K]: some that are not in the sums, and come from other samples if there are any.
  Tensor held_out(int64_t group) const;

 private:
  // For each group, K values.
  struct Rows {
    Tensor values;
    int64_t count = 0;
  };

  void copy_patch(const Tensor& x, int64_t row, float* patch) const;
  void take(const Tensor& x, int64_t row, Rows& rows) const;
  void sum_waiting_rows(Multiplier& multiplier);

  const Conv* conv_;
  int64_t groups_;
  int64_t depth_;
  std::span<const float> gains_;
  Tensor sums_;
  Rows waiting_;
  Rows held_out_;
  int64_t rows_ = 0;
  int64_t samples_seen_ = 0;
  int64_t rows_drawn_ = 0;
  std::mt19937_64 random_{1};
};

}  // namespace quench
