#include <numeric>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "ir/windows.h"
#include "onnx/arguments.h"
#include "onnx/operators/convolution_operators.h"
#include "onnx/operators/indexing.h"
#include "onnx/operators/sliding.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// A type that Pool takes, and that holds each element of `x`, their squares and their sums.
Value widened(Value x) {
  if (x.dtype() == DType::kF32 || x.dtype() == DType::kF64) return x;
  return cast(x, size_of(x.dtype()) <= 2 ? DType::kF32 : DType::kF64);
}

Sliding stated_sliding(const OnnxNode& node) {
  const Shape sizes = spatial_sizes(node.input(0));
  return sliding_of(node, sizes, kernel_of(node, sizes.size()));
}

// ceil_mode pads the end enough for one more window, unless that would start in the padding.
Sliding pool_sliding(const OnnxNode& node) {
  Sliding sliding = stated_sliding(node);
  if (node.integer("ceil_mode", 0) == 0 || auto_pad_of(node) != AutoPad::kNone) return sliding;
  const size_t spatial = sliding.kernel.size();
  for (size_t i = 0; i < spatial; ++i) {
    Dim& end = sliding.pads[i + spatial];
    end = min(end + sliding.strides[i], reach_of(sliding, i)) - 1;
  }
  return sliding;
}

// Of [N, C, spatial..].
Value pool(ScalarOp op, const Sliding& sliding, Value x) {
  need_room(x, sliding);
  return channels_first(x.builder().add(Pool{op, sliding}, {channels_last(x)}));
}

// For each of the `maxima` of x, the flat position of the first element of its window that has it.
Value positions_of_maxima(const OnnxNode& node, const Sliding& sliding, Value x, Value maxima) {
  Builder& b = x.builder();
  const Shape sizes = spatial_sizes(x);
  const Dim area = product(sizes);
  Shape plane = sizes;
  plane.insert(plane.begin(), 1);
  plane.emplace_back(1);
  const Value places = windows_of(reshape(b.add(Iota{area}), plane), sliding, size_value(b, area));
  const Value windows = windows_of(channels_last(x), sliding, b.scalar(x.dtype(), -INFINITY));
  Shape shape = windows.shape();
  shape[shape.size() - 2] = 1;
  const Value is_maximum =
      map(kOr, map(kEqual, windows, reshape(channels_last(maxima), shape)), map(kIsNan, windows));
  const Value last = size_value(b, area - 1);
  Value first = row_reduce(kMin, swap_last_axes(select(is_maximum, map(kMin, places, last), last)));
  first = channels_first(reshape(first, channels_last(maxima).shape()));
  if (node.integer("storage_order", 0) != 0) {
    Extents backwards(sizes.size());
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    const Value by_column = reshape(b.add(Iota{area}), {sizes.rbegin(), sizes.rend()});
    first = gather(reshape(transpose(by_column, backwards), {area}), first, 0);
  }
  shape = {x.dim(0), x.dim(1)};
  shape.resize(x.rank(), 1);
  return first + reshape(b.add(Iota{x.dim(0) * x.dim(1)}), shape) * size_value(b, area);
}

Results max_pool(Builder& /*b*/, const OnnxNode& node) {
  const Sliding sliding = pool_sliding(node);
  const DType dtype = node.input(0).dtype();
  const Value x =
      dtype == DType::kU8 || dtype == DType::kI8 ? node.input(0) : widened(node.input(0));
  const Value maxima = pool(kMax, sliding, x);
  const Value y = cast(maxima, dtype);
  if (!node.has_output(1)) return y;
  return std::vector{y, positions_of_maxima(node, sliding, x, maxima)};
}

// The indices are flat positions in the result, whatever its shape.
Value max_unpool(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const Sliding sliding = stated_sliding(node);
  Shape shape = x.shape();
  for (size_t i = 0; i < sliding.kernel.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * sliding.strides[i] + sliding.kernel[i] - sliding.pads[i] -
                   sliding.pads[i + sliding.kernel.size()];
  }
  if (node.has_input(2))
    shape = sizes_in(shaped_as(as_indices(node.input(2)), {x.rank()}, "output_shape"));
  for (const Dim& size : shape)
    b.require({Check::Relation::kAtMost, 0, size, "the result would have a negative size"});
  const Value indices = flattened(shaped_as(node.input(1), x.shape(), "the tensor of indices"));
  const Value zeros = broadcast_to(b.scalar(x.dtype(), 0), {product(shape)});
  return reshape(scatter_at(zeros, {{within(indices, 0, product(shape) - 1)}}, flattened(x), kCopy),
                 shape);
}

// How many elements each window has along a spatial axis. What ceil_mode adds does not count, as in
// PyTorch and ONNX Runtime. PyTorch has no dilations; with them it counts, as ONNX's own tests ask.
Value window_sizes(const OnnxNode& node, const Sliding& sliding, Value x, size_t axis) {
  Builder& b = x.builder();
  const size_t spatial = sliding.kernel.size();
  Dim size = x.shape()[axis + 2];
  std::vector<Dim> pads = {sliding.pads[axis], sliding.pads[axis + spatial]};
  if (node.integer("count_include_pad", 0) != 0) {
    const Dim stated = stated_sliding(node).pads[axis + spatial];
    const Dim end = sliding.dilations[axis] > 1 ? pads[1] : min(pads[1], stated);
    size = pads[0] + size + end;
    pads = {0, pads[1] - end};
  }
  if (pads[0] == 0 && pads[1] == 0) return size_value(b, sliding.kernel[axis], x.dtype());
  const Sliding line = {
      {sliding.kernel[axis]}, {sliding.strides[axis]}, {sliding.dilations[axis]}, pads};
  const Value counts =
      b.add(Pool{kAdd, line}, {broadcast_to(b.scalar(x.dtype(), 1), {1, size, 1})});
  Shape shape(spatial - axis, 1);
  shape[0] = counts.dim(1);
  return reshape(counts, shape);
}

Value average_pool(Builder& b, const OnnxNode& node) {
  const Sliding sliding = pool_sliding(node);
  const Value x = widened(node.input(0));
  const Value sums = pool(kAdd, sliding, x);
  Value counts = b.scalar(x.dtype(), 1);
  for (size_t axis = 0; axis < sliding.kernel.size(); ++axis)
    counts = counts * window_sizes(node, sliding, x, axis);
  return cast(sums / counts, node.input(0).dtype());
}

Value lp_norms(const OnnxNode& node, const std::function<Value(Value)>& sum) {
  const double p = node.real("p", 2);
  if (!(p > 0)) fail(ErrorCode::kInvalidModel, "its attribute p is {}, but must be positive", p);
  const Value x = widened(node.input(0));
  const Value sums = sum(map(kPower, p == 2 ? x : map(kAbs, x), filled(x, p)));
  return cast(p == 2 ? map(kSqrt, sums) : map(kPower, sums, filled(sums, 1 / p)),
              node.input(0).dtype());
}

Value lp_pool(Builder& /*b*/, const OnnxNode& node) {
  return lp_norms(node, [&](Value powers) { return pool(kAdd, pool_sliding(node), powers); });
}

// A reduction, which becomes a Pool if its operand turns out to be channels-last.
Value global_pool(ScalarOp op, Value x) {
  if (x.rank() < 2) need_rank(x, 2);
  return along_axes(x, axes_from(2, x.rank()), Reduce{op});
}

Value global_max_pool(Builder& /*b*/, const OnnxNode& node) {
  return global_pool(kMax, node.input(0));
}

Value global_average_pool(Builder& b, const OnnxNode& node) {
  const Value sums = global_pool(kAdd, widened(node.input(0)));
  const Dim area = product(std::span(node.input(0).shape()).subspan(2));
  return cast(sums / size_value(b, area, sums.dtype()), node.input(0).dtype());
}

Value global_lp_pool(Builder& /*b*/, const OnnxNode& node) {
  return lp_norms(node, [](Value powers) { return global_pool(kAdd, powers); });
}

}  // namespace

std::vector<Operator> pooling_operators() {
  return {
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace quench::onnx
