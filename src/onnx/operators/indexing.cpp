#include "onnx/operators/indexing.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/arguments.h"

namespace quench::onnx {
namespace {

// With its first axes joined into one.
Value as_rows(Value table, int64_t axes) {
  Shape shape(table.shape().begin() + axes - 1, table.shape().end());
  shape[0] = product(std::span(table.shape()).first(axes));
  return reshape(table, shape);
}

Value row_numbers(Value table, std::span<const Value> coordinates) {
  Value rows = coordinates[0];
  for (int axis = 1; axis < std::ssize(coordinates); ++axis) {
    rows = rows * size_value(table.builder(), table.dim(axis)) + coordinates[axis];
  }
  return rows;
}

}  // namespace

Value checked_index(Value index, const Dim& size) {
  return gather(index.builder().add(Iota{size}), as_indices(index), 0);
}

Value gather_at(Value table, std::span<const Value> coordinates) {
  return gather(as_rows(table, std::ssize(coordinates)), row_numbers(table, coordinates), 0);
}

Value scatter_at(Value table, std::span<const Value> coordinates, Value updates, ScalarOp op) {
  const Value rows = as_rows(table, std::ssize(coordinates));
  const Value numbers = row_numbers(table, coordinates);
  Shape shape = numbers.shape();
  shape.insert(shape.end(), rows.shape().begin() + 1, rows.shape().end());
  const Value result =
      table.builder().add(Host{"scatter", {static_cast<int>(op)}},
                          {rows, numbers, shaped_as(updates, shape, "the update")});
  return reshape(result, table.shape());
}

std::vector<Value> coordinates_along(Value indices, int64_t axis) {
  std::vector<Value> coordinates;
  for (int i = 0; i < indices.rank(); ++i) {
    coordinates.push_back(
        i == axis ? indices : positions(indices.builder(), indices.dim(i), i, indices.rank()));
  }
  return coordinates;
}

int64_t element_axis(Builder& b, const OnnxNode& node) {
  const Value table = node.input(0);
  const Value indices = node.input(1);
  const std::string problem = fmt::format("indices of shape {} do not fit data of shape {}",
                                          to_string(indices.shape()), to_string(table.shape()));
  if (indices.rank() != table.rank()) fail(ErrorCode::kInvalidModel, "{}", problem);
  const int64_t chosen = resolve_axis(node.integer("axis", 0), table.rank());
  for (int axis = 0; axis < table.rank(); ++axis) {
    if (axis == chosen) continue;
    b.require({Check::Relation::kAtMost, indices.dim(axis), table.dim(axis), problem});
  }
  return chosen;
}

std::vector<Value> index_columns(const OnnxNode& node, int64_t batch_axes) {
  const Value table = node.input(0);
  const Value indices = as_indices(node.input(1));
  const int64_t last = resolve_axis(-1, indices.rank());
  const Dim& length = indices.dim(last);
  if (!length.is_constant()) {
    fail(ErrorCode::kUnsupported,
         "its indices must have a fixed length, but have {}; fix that with --dim or --shape",
         to_string(length));
  }
  if (length == 0 || batch_axes < 0 || batch_axes > last ||
      length.constant() > table.rank() - batch_axes) {
    fail(ErrorCode::kInvalidModel, "indices of shape {} do not fit data of shape {}",
         to_string(indices.shape()), to_string(table.shape()));
  }
  const auto is_column = [&](ValueId piece) {
    return Value(indices.builder(), piece).dim(last) == 1;
  };
  const bool is_joined = indices.as<Concat>() != nullptr && indices.as<Concat>()->axis == last &&
                         std::ranges::all_of(indices.node().inputs, is_column);
  std::vector<Value> columns;
  for (int64_t i = 0; i < length.constant(); ++i) {
    columns.push_back(reshape(is_joined ? indices.operand(i) : slice(indices, {last, i, 1}),
                              {indices.shape().begin(), indices.shape().end() - 1}));
  }
  return columns;
}

}  // namespace quench::onnx
