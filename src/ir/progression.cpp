#include "ir/progression.h"

#include <algorithm>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

using enum ScalarOp;

// No axis is that long, and sums of such numbers cannot overflow.
constexpr int64_t kLargestIndex = int64_t{1} << 31;

bool is_small(int64_t index) { return -kLargestIndex < index && index < kLargestIndex; }

std::optional<Access> progression_in(const Extents& elements, const Extents& shape) {
  if (elements.empty() || !std::ranges::all_of(elements, is_small)) return std::nullopt;
  Access result = {to_shape(shape), Shape(shape.size(), 0), elements[0]};
  // From the innermost axis out: each block is the one before it, shifted.
  int64_t block = 1;
  for (size_t axis = shape.size(); axis-- > 0; block *= shape[axis]) {
    if (shape[axis] == 1) continue;
    const int64_t stride = elements[block] - elements[0];
    for (int64_t i = block; i < block * shape[axis]; ++i) {
      if (elements[i] != elements[i - block] + stride) return std::nullopt;
    }
    result.strides[axis] = stride;
  }
  return result;
}

bool is_uniform(const Access& access) {
  return std::ranges::all_of(access.strides, [](const Dim& stride) { return stride == 0; });
}

std::optional<Access> combined(ScalarOp op, Access x, Access y) {
  if (op == kMultiply && !is_uniform(y)) std::swap(x, y);
  if (op == kMultiply && !is_uniform(y)) return std::nullopt;
  for (size_t axis = 0; axis < x.strides.size(); ++axis) {
    x.strides[axis] = op == kAdd ? x.strides[axis] + y.strides[axis] : x.strides[axis] * y.offset;
  }
  x.offset = op == kAdd ? x.offset + y.offset : x.offset * y.offset;
  return x;
}

// `budget` bounds the nodes visited, since sums may share their operands.
std::optional<Access> trace(Value x, int& budget) {
  if (--budget < 0 || x.dtype() != DType::kI64) return std::nullopt;
  if (x.as<Iota>() != nullptr) return Access::dense(x.shape());
  if (const Tensor* tensor = plain_constant(x)) {
    return progression_in(to_integers(*tensor), tensor->shape());
  }
  if (const auto* sizes = x.as<FromDims>(); sizes != nullptr && sizes->values.size() == 1) {
    return Access{x.shape(), Shape(x.rank(), 0), sizes->values[0]};
  }
  if (!is_view(x.node().op) && !x.is(kAdd) && !x.is(kMultiply)) return std::nullopt;
  const std::optional<Access> first = trace(x.operand(0), budget);
  if (!first) return std::nullopt;
  if (is_view(x.node().op)) return first->then(x.node().op);
  const std::optional<Access> second = trace(x.operand(1), budget);
  return second ? combined(x.as<Map>()->op, *first, *second) : std::nullopt;
}

// Flat indices as rows that are each as long as the first progression among them.
std::optional<Access> as_rows(const Extents& indices) {
  const int64_t count = std::ssize(indices);
  if (count < 2 || !std::ranges::all_of(indices, is_small)) return std::nullopt;
  int64_t run = 2;
  while (run < count && indices[run] - indices[run - 1] == indices[1] - indices[0]) ++run;
  return count % run == 0 ? progression_in(indices, {count / run, run}) : std::nullopt;
}

}  // namespace

std::optional<Access> progression_of(Value indices) {
  int budget = 64;
  std::optional<Access> result = trace(indices, budget);
  for (int axis = 0; result && axis < indices.rank(); ++axis) {
    if (indices.dim(axis) == 1) result->strides[axis] = 0;
  }
  return result;
}

Value gather_in_order(Value table, Value indices, int64_t axis) {
  const std::optional<Access> order = progression_of(indices);
  if (!order || order->offset != 0) return {};
  Shape counted = indices.shape();
  Dim count = 1;
  for (size_t i = counted.size(); i-- > 0; count = count * counted[i]) {
    if (order->strides[i] == 0) {
      counted[i] = 1;
    } else if (order->strides[i] != count) {
      return {};
    }
  }
  if (count != table.dim(axis)) return {};
  const auto with = [&](const Shape& sizes) {
    Shape shape = table.shape();
    shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
    return shape;
  };
  return broadcast_to(reshape(table, with(counted)), with(indices.shape()));
}

Value gather_as_view(Value table, Value indices, int64_t axis) {
  const Tensor* constant = plain_constant(indices);
  if (constant == nullptr) return {};
  Extents flat = to_integers(*constant);
  const Dim& size = table.dim(axis);
  for (int64_t& index : flat) {
    if (index < 0 && size.is_constant()) index += size.constant();
    if (index < 0 || (size.is_constant() && index >= size.constant())) return {};
  }
  const std::optional<Access> rows = as_rows(flat);
  if (!rows) return {};
  const Extents strides = evaluate(rows->strides, {});
  Shape shape = table.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  if (rows->shape[0] == 1 && strides[1] != 0) {
    return reshape(slice(table, {axis, flat[0], rows->shape[1], strides[1]}), shape);
  }
  if (strides[0] <= 0 || strides[1] <= 0) return {};
  const Value covered = slice(table, {axis, flat[0], flat.back() - flat[0] + 1});
  return reshape(
      table.builder().add(Window{axis, rows->shape[1], strides[0], strides[1]}, {covered}), shape);
}

}  // namespace quench
