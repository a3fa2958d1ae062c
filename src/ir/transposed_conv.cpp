// Output position q * stride + r, of phase r, is the sum over j of x[q - j] * w[r + j * stride]: a
// convolution with the taps of that phase reversed. Along one axis, phases have one of two numbers
// of taps. Those with the same number are output channels of one convolution.
#include "ir/transposed_conv.h"

#include <algorithm>
#include <utility>

#include "ir/compose.h"
#include "ir/windows.h"

namespace quench {
namespace {

constexpr int64_t kMostSinglePhases = 4;

Shape split(Shape shape, int64_t axis, const Dim& outer, const Dim& inner) {
  shape[axis] = inner;
  shape.insert(shape.begin() + axis, outer);
  return shape;
}

// With zeros between the taps of one axis.
Value dilated(Value weights, int64_t axis, int64_t dilation) {
  const Dim taps = weights.dim(axis);
  Shape shape = weights.shape();
  shape[axis] = taps * dilation;
  const Value spaced =
      pad(reshape(weights, split(weights.shape(), axis, taps, 1)), axis + 1, 0, dilation - 1);
  return slice(reshape(spaced, shape), {axis, 0, (taps - 1) * dilation + 1});
}

class Phases {
 public:
  Phases(Value x, Conv op) : x_(x), op_(std::move(op)), spatial_(x.rank() - 2) {
    for (int i = 0; i < spatial_; ++i) {
      const Sliding& sliding = op_.sliding;
      const int64_t stride = sliding.strides[i];
      const Dim& begin = sliding.pads[i];
      sizes_.push_back((x.dim(i + 1) - 1) * stride +
                       (sliding.kernel[i] - 1) * sliding.dilations[i] + 1 - begin -
                       sliding.pads[i + spatial_]);
      x.builder().require({Check::Relation::kAtMost, 1, sizes_[i],
                           "the padding leaves nothing of the transposed convolution's result"});
      first_.push_back(floor_div(begin, stride));
      counts_.push_back(floor_div(begin + sizes_[i] - 1, stride) + 1 - first_[i]);
    }
  }

  Value result(Value weights) const {
    const Value phases = from_axis(0, weights);
    Shape shape = {x_.dim(0)};
    for (int i = 0; i < spatial_; ++i) shape.push_back(counts_[i] * op_.sliding.strides[i]);
    shape.push_back(weights.dim(-1));
    Value y = reshape(phases, shape);
    for (int i = 0; i < spatial_; ++i)
      y = slice(y, {i + 1, op_.sliding.pads[i] - first_[i] * op_.sliding.strides[i], sizes_[i]});
    return y;
  }

 private:
  // In `weights`, the axes ahead of `axis` are split into (tap, phase) already. The result is
  // [N, (q, phase).., M].
  Value from_axis(int axis, Value weights) const {
    if (axis == spatial_) return convolve(weights);
    const int64_t at = 2 * int64_t{axis};
    const int64_t kernel = weights.dim(at).constant();
    const int64_t stride = op_.sliding.strides[axis];
    const int64_t taps = (kernel + stride - 1) / stride;
    const int64_t longer = kernel - (taps - 1) * stride;
    weights = reshape(pad(weights, at, 0, taps * stride - kernel),
                      split(weights.shape(), at, taps, stride));
    const auto phases = [&](int64_t first, int64_t count, int64_t their_taps) {
      const Value part = slice(weights, {at + 1, first, count});
      return from_axis(axis + 1, slice(part, {at, their_taps - 1, their_taps, -1}));
    };
    // Several phases of a depthwise convolution would no longer be one.
    const bool is_depthwise =
        op_.groups > 1 && weights.dim(-2) == 1 && weights.dim(-1) == op_.groups;
    const int64_t most = is_depthwise && stride <= kMostSinglePhases ? 1 : stride;
    const int64_t reached = std::min(kernel, stride);
    std::vector<Value> pieces;
    for (int64_t first = 0, count = 0; first < reached; first += count) {
      count = std::min(most, (first < longer ? longer : stride) - first);
      pieces.push_back(phases(first, count, first < longer ? taps : taps - 1));
    }
    return pad(concat(pieces, at + 2), at + 2, 0, stride - reached);
  }

  // With weights [(tap, phase).., C / groups, M].
  Value convolve(Value weights) const {
    const int last = weights.rank() - 1;
    const Dim per_group = floor_div(weights.dim(last), op_.groups);
    Sliding sliding = plain_sliding(Shape(spatial_));
    sliding.dilations = op_.sliding.dilations;
    Extents order;
    Shape shape = {x_.dim(0)};
    for (int i = 0; i < spatial_; ++i) {
      sliding.kernel[i] = weights.dim(2 * int64_t{i});
      order.push_back(2 * int64_t{i});
      shape.push_back(counts_[i]);
    }
    order.insert(order.end(), {last - 1, last});
    shape.emplace_back(op_.groups);
    for (int i = 0; i < spatial_; ++i) {
      order.push_back(2 * i + 1);
      shape.push_back(weights.dim(2 * i + 1));
    }
    order.push_back(last + 1);
    shape.push_back(per_group);
    const Value matrix = reshape(
        transpose(reshape(weights, split(weights.shape(), last, op_.groups, per_group)), order),
        {product(sliding.kernel) * weights.dim(-2),
         product(std::span(shape).subspan(spatial_ + 1))});
    const Value x = pad_or_crop(sliding);
    // [N, q.., groups, phase.., M / groups]
    const Value sums = reshape(x.builder().add(Conv{sliding, op_.groups}, {x, matrix}), shape);
    order = {0};
    for (int i = 0; i < spatial_; ++i) order.insert(order.end(), {1 + i, spatial_ + 2 + i});
    order.insert(order.end(), {spatial_ + 1, sums.rank() - 1});
    const Value interleaved = transpose(sums, order);
    shape.assign(interleaved.shape().begin(), interleaved.shape().end() - 1);
    shape.back() = weights.dim(last);
    return reshape(interleaved, shape);
  }

  // The part of x that the wanted positions read. Sets the pads to what they read beyond it.
  Value pad_or_crop(Sliding& sliding) const {
    Value x = x_;
    for (int i = 0; i < spatial_; ++i) {
      const Dim size = x.dim(i + 1);
      const Dim begin = first_[i] - (sliding.kernel[i] - 1) * sliding.dilations[i];
      const Dim end = first_[i] + counts_[i];
      const Dim low = min(max(begin, 0), size);
      const Dim high = max(min(end, size), low);
      x = slice(x, {i + 1, low, high - low});
      sliding.pads[i] = min(max(-begin, 0), end - begin);
      sliding.pads[i + spatial_] = end - begin - (high - low) - sliding.pads[i];
    }
    return x;
  }

  Value x_;
  Conv op_;
  int spatial_;
  // For each axis: the result's size, the first q that it needs, and how many.
  Shape sizes_;
  Shape first_;
  Shape counts_;
};

}  // namespace

Value transposed_conv(Value x, Value weights, const Conv& op) {
  Conv undilated = op;
  Sliding& sliding = undilated.sliding;
  for (int i = 0; i < x.rank() - 2; ++i) {
    if (sliding.strides[i] == 1 || sliding.dilations[i] == 1) continue;
    weights = dilated(weights, i, std::exchange(sliding.dilations[i], 1));
    sliding.kernel[i] = weights.dim(i);
  }
  return Phases(x, undilated).result(weights);
}

}  // namespace quench
