// Operators that rank elements, or pick them by their values.

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// The same order in f32, f64 or i64, which are the types that the routines compare.
Value sort_keys(Value x) {
  if (is_float(x.dtype())) return as_real(x);
  const Value keys = cast(x, DType::kI64);
  return x.dtype() == DType::kU64 ? map(kBitXor, keys, filled(keys, -0x1p63)) : keys;
}

// Runs a routine that finds positions within rows, along any axis.
Value positions_along(Value x, int64_t axis, Host routine) {
  const int last = x.rank() - 1;
  return move_axis(x.builder().add(std::move(routine), {move_axis(sort_keys(x), axis, last)}), last,
                   axis);
}

template <bool kLargest>
Value position_of_extreme(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", 0), x.rank());
  b.require({Check::Relation::kAtMost, 1, x.dim(axis), "an empty axis has no extreme"});
  const Value found = positions_along(
      x, axis, {"extreme_position", {kLargest ? 1 : 0, node.integer("select_last_index", 0)}});
  Shape shape = found.shape();
  if (node.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  return reshape(found, shape);
}

Value hardmax(Builder& b, const OnnxNode& node) {
  const Extents axes = softmax_axes(node);
  const std::span<const Dim> shape = node.input(0).shape();
  const Dim size = product(shape.subspan(axes[0], axes.size()));
  const Value x = reshape(node.input(0), {product(shape.first(axes[0])), size,
                                          product(shape.subspan(axes.back() + 1))});
  const Value largest = positions_along(x, 1, {"extreme_position", {1, 0}});
  return reshape(cast(map(kEqual, largest, positions(b, size, 1, 3)), x.dtype()),
                 node.input(0).shape());
}

Results top_k(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const Dim k =
      node.opset() < 10 ? node.integer("k") : sizes_in(as_indices(scalar_input(node, 1)))[0];
  const Value indices = positions_along(x, axis, {"top_k", {k, node.integer("largest", 1)}});
  return std::vector{b.add(Host{"gather_elements", {axis}}, {x, indices}), indices};
}

// The routines below write a count ahead of their lists.
Dim count_in(Value lists) { return sizes_in(slice(lists, {0, 0, 1}))[0]; }

// In flat order.
Value nonzero_positions(Value x) {
  const Value found = x.builder().add(Host{"nonzero"}, {flattened(cast(x, DType::kBool))});
  return slice(found, {0, 1, count_in(found)});
}

Value nonzero(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  Value flat = nonzero_positions(x);
  flat = reshape(flat, {1, flat.dim(0)});
  if (x.rank() == 0) return slice(flat, {0, 0, 0});
  std::vector<Value> coordinates(x.rank());
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const Value size = size_value(b, x.dim(axis));
    coordinates[axis] = flat - flat / size * size;
    flat = flat / size;
  }
  coordinates[0] = flat;
  return concat(coordinates, 0);
}

// The input and its axis. Without an axis, that is the only one of the flattened input.
std::pair<Value, int64_t> along_optional_axis(const OnnxNode& node) {
  const Value x = node.input(0);
  if (!node.has("axis")) return {flattened(x), 0};
  return {x, resolve_axis(node.integer("axis"), x.rank())};
}

Value compress(Builder& /*b*/, const OnnxNode& node) {
  const auto [x, axis] = along_optional_axis(node);
  need_rank(node.input(1), 1);
  return gather(x, nonzero_positions(node.input(1)), axis);
}

Results unique(Builder& b, const OnnxNode& node) {
  const auto [x, axis] = along_optional_axis(node);
  const Value keys = move_axis(sort_keys(x), axis, 0);
  const Dim& size = x.dim(axis);
  const Value lists = b.add(Host{"unique", {node.integer("sorted", 1)}},
                            {reshape(keys, {size, product(std::span(keys.shape()).subspan(1))})});
  const Dim count = count_in(lists);
  const Value firsts = slice(lists, {0, 1, count});
  return std::vector{gather(x, firsts, axis), firsts, slice(lists, {0, 1 + size, size}),
                     slice(lists, {0, 1 + 2 * size, count})};
}

}  // namespace

std::vector<Operator> ordering_operators() {
  return {
      {"ArgMax", position_of_extreme<true>},
      {"ArgMin", position_of_extreme<false>},
      {"Compress", compress},
      {"Hardmax", hardmax},
      {"NonZero", nonzero},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace quench::onnx
