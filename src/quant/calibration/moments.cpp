#include "quant/calibration/moments.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "quant/calibration/watch.h"
#include "quant/columns.h"

namespace quench {
namespace {

// Rows are drawn evenly from all of the data: this many for each of K inputs, up to a limit.
constexpr int64_t kRowsPerInput = 256;
constexpr int64_t kMostRows = 16384;
// That wait to be summed, and that are held out.
constexpr int64_t kKeptRows = 768;

int64_t groups_of(const Node& layer) {
  return layer.as<Conv>() != nullptr ? layer.as<Conv>()->groups : 1;
}

int64_t depth_of(const Graph& graph, const Node& layer) {
  return graph.type(layer.inputs[1]).shape[0].constant();
}

// One sample in eight. The first stretch starts within the first sample, which may be the only one.
bool is_held_out(double position_in_samples) {
  return std::fmod(position_in_samples + 7.125, 8) < 1;
}

}  // namespace

Moments::Moments(const Graph& graph, const Node& layer, std::span<const float> gains)
    : conv_(layer.as<Conv>()),
      groups_(groups_of(layer)),
      depth_(depth_of(graph, layer)),
      gains_(gains),
      sums_(DType::kF32, {groups_ * depth_, depth_}),
      waiting_{Tensor(DType::kF32, {kKeptRows, groups_ * depth_})},
      held_out_{Tensor(DType::kF32, {kKeptRows, groups_ * depth_})} {}

int64_t Moments::bytes_for(const Graph& graph, const Node& layer) {
  const int64_t depth = depth_of(graph, layer);
  return groups_of(layer) * depth * (depth + 2 * kKeptRows) * int64_t{sizeof(float)};
}

void Moments::add(const Tensor& x, const data::Batch& batch, const Tensor* mask,
                  Multiplier& multiplier) {
  const std::vector<int64_t> rows = real_rows(x, batch, mask);
  const auto limit = static_cast<double>(std::min(kRowsPerInput * depth_, kMostRows));
  const auto due = static_cast<int64_t>(std::ceil(limit * batch.done));
  const int64_t count = std::min(due - rows_drawn_, std::ssize(rows));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * std::ssize(rows) / count;
    const int64_t end = (i + 1) * std::ssize(rows) / count;
    const int64_t row = rows[first + random_() % (end - first)];
    const double position =
        static_cast<double>(samples_seen_) +
        static_cast<double>(row * x.shape().back() * batch.rows) / static_cast<double>(x.size());
    take(x, row, is_held_out(position) ? held_out_ : waiting_);
    if (waiting_.count == kKeptRows) sum_waiting_rows(multiplier);
  }
  rows_drawn_ += std::max<int64_t>(count, 0);
  samples_seen_ += batch.samples;
}

void Moments::finish(Multiplier& multiplier) {
  sum_waiting_rows(multiplier);
  waiting_.values = {};
}

Tensor Moments::held_out(int64_t group) const {
  return columns_of(held_out_.values.rows(0, held_out_.count), group * depth_, depth_);
}

// The patch that is centred on that row of `x`. Strides and pads only choose among such patches.
void Moments::copy_patch(const Tensor& x, int64_t row, float* patch) const {
  const Sliding& sliding = conv_->sliding;
  const int64_t channels = x.shape().back();
  const int64_t width = channels / groups_;
  for (int64_t tap = 0; tap < depth_ / width; ++tap) {
    int64_t source = row;
    bool is_inside = true;
    int64_t stride = 1;
    int64_t rest = tap;
    for (int axis = x.rank() - 3; axis >= 0; --axis) {
      const int64_t taps = sliding.kernel[axis].constant();
      const int64_t size = x.shape()[axis + 1];
      const int64_t shift = (rest % taps - taps / 2) * sliding.dilations[axis];
      const int64_t position = row / stride % size + shift;
      is_inside = is_inside && position >= 0 && position < size;
      source += shift * stride;
      stride *= size;
      rest /= taps;
    }
    for (int64_t group = 0; group < groups_; ++group) {
      float* out = patch + group * depth_ + tap * width;
      if (is_inside) {
        std::copy_n(&x.elements<float>()[source * channels + group * width], width, out);
      } else {
        std::fill_n(out, width, 0.0f);
      }
    }
  }
}

void Moments::take(const Tensor& x, int64_t row, Rows& rows) const {
  if (rows.count == kKeptRows) return;
  const std::span<float> values(row_of(rows.values, rows.count), groups_ * depth_);
  if (conv_ != nullptr) {
    copy_patch(x, row, values.data());
  } else {
    std::copy_n(&x.elements<float>()[row * depth_], depth_, values.begin());
  }
  for (size_t k = 0; k < gains_.size(); ++k) values[k] /= gains_[k];
  if (all_finite(values)) ++rows.count;
}

void Moments::sum_waiting_rows(Multiplier& multiplier) {
  const Tensor rows = waiting_.values.rows(0, waiting_.count);
  for (int64_t group = 0; group < groups_; ++group) {
    Tensor own = sums(group);
    multiplier.add_moments(own, groups_ == 1 ? rows : columns_of(rows, group * depth_, depth_));
  }
  rows_ += std::exchange(waiting_.count, 0);
}

}  // namespace quench
