#include "onnx/operators/layers.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/fail.h"

#include "ir/compose.h"
#include "ir/run_time_sizes.h"

namespace quench::onnx {

using enum ScalarOp;

Value float_input(const OnnxNode& node, size_t index) {
  const Value x = node.input(index);
  if (!is_float(x.dtype())) {
    fail(ErrorCode::kInvalidModel, "its input {} must hold floats, but is {}", index,
         to_string(x.type()));
  }
  return as_real(x);
}

Dim size_input(const OnnxNode& node, size_t index) {
  return sizes_in(scalar_input(node, index))[0];
}

int64_t positive_attribute(const OnnxNode& node, std::string_view name,
                           std::optional<int64_t> fallback) {
  const int64_t value = node.integer(name, fallback);
  if (value < 1) fail(ErrorCode::kInvalidModel, "its {} must be positive, but is {}", name, value);
  return value;
}

size_t choice_of(const OnnxNode& node, std::string_view name,
                 std::initializer_list<std::string_view> choices) {
  const std::string_view chosen = choice(node, name, *choices.begin(), choices);
  return std::ranges::find(choices, chosen) - choices.begin();
}

void refuse_input(const OnnxNode& node, size_t index, std::string_view name) {
  if (node.has_input(index)) fail(ErrorCode::kUnsupported, "its input {} is not supported", name);
}

void refuse_attribute(const OnnxNode& node, std::string_view name) {
  if (node.integer(name, 0) == 0) return;
  fail(ErrorCode::kUnsupported, "its attribute {} is not supported", name);
}

void need_at_least(Builder& b, const Dim& size, const Dim& least, std::string_view what) {
  b.require(
      {Check::Relation::kAtMost, least, size,
       fmt::format("{} must be at least {}, but is {}", what, to_string(least), to_string(size))});
}

Value zeros(Builder& b, DType dtype, const Shape& shape) {
  return broadcast_to(b.scalar(dtype, 0), shape);
}

Value split_axis(Value x, int64_t axis, const Dim& parts) {
  Shape shape = x.shape();
  shape[axis] = floor_div(shape[axis], parts);
  x.builder().require({Check::Relation::kEqual, shape[axis] * parts, x.dim(axis),
                       fmt::format("axis {} of the shape {} does not divide into {} parts", axis,
                                   to_string(x.shape()), to_string(parts))});
  shape.insert(shape.begin() + axis, parts);
  return reshape(x, shape);
}

Value columns(Value x, const Dim& start, const Dim& size) {
  return slice(x, {x.rank() - 1, start, size});
}

Value entry(Value x, int64_t axis, const Dim& index) {
  const Value part = slice(x, {axis, index, 1});
  Shape shape = part.shape();
  shape.erase(shape.begin() + axis);
  return reshape(part, shape);
}

Value stacked(std::span<const Value> pieces, int64_t axis) {
  std::vector<Value> raised;
  for (const Value piece : pieces) {
    Shape shape = piece.shape();
    shape.insert(shape.begin() + axis, 1);
    raised.push_back(reshape(piece, shape));
  }
  return concat(raised, axis);
}

Value to_channels_last(Value x) {
  need_rank(x, std::max(x.rank(), 2));
  return channels_last(x);
}

// The graph's own MatMul gives u8 by i8 another meaning than ONNX's would have.
Value product_of(Value a, Value b) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorCode::kInvalidModel, "it multiplies {} by {}", name_of(a.dtype()),
         name_of(b.dtype()));
  }
  return matmul(a, b);
}

// A few shifted terms keep the rows long, where a Reduce would have a short row for each result.
Value correlate(Value x, Value weights, int64_t dilation, const Dim& size) {
  constexpr int64_t kMostTerms = 16;
  const int last = x.rank() - 1;
  const Dim taps = weights.dim(-1);
  if (taps.is_constant() && taps.constant() <= kMostTerms) {
    Value sum = x.builder().scalar(x.dtype(), 0);
    for (int64_t j = 0; j < taps.constant(); ++j) {
      sum = sum + columns(x, Dim(j) * dilation, size) * entry(weights, weights.rank() - 1, j);
    }
    return sum;
  }
  // One more element, since a Window needs room for at least one.
  const Value windows = x.builder().add(Window{last, taps, 1, dilation}, {pad(x, last, 0, 1)});
  return entry(row_reduce(kAdd, slice(windows, {last, 0, size}) * weights), last + 1, 0);
}

Value inverse_root_mean_square(Value x, int64_t first_axis, double epsilon) {
  Shape shape(x.shape().begin(), x.shape().begin() + first_axis);
  shape.push_back(product(std::span(x.shape()).subspan(first_axis)));
  const Value rows = reshape(x, shape);
  const Value root = map(kSqrt, row_mean(rows * rows) + epsilon);
  shape.back() = 1;
  shape.resize(x.rank(), 1);
  return reshape(filled(root, 1) / root, shape);
}

}  // namespace quench::onnx
