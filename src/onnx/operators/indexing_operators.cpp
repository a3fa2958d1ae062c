// Operators that read elements by index.
#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/progression.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"
#include "onnx/operators/indexing.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// A constant table is left to the builder, which folds the lookup.
Value take(Value table, Value indices, int64_t axis) {
  indices = as_indices(indices);
  const Value view = table.as<Const>() == nullptr ? gather_as_view(table, indices, axis) : Value();
  return view ? view : gather(table, indices, axis);
}

Value gather_slices(Builder& /*b*/, const OnnxNode& node) {
  const Value table = node.input(0);
  return take(table, node.input(1), resolve_axis(node.integer("axis", 0), table.rank()));
}

Value gather_singly(Value table, Value indices, int64_t axis) {
  for (int other = 0; other < table.rank(); ++other) {
    if (other != axis) table = slice(table, {other, 0, indices.dim(other)});
  }
  return table.builder().add(Host{"gather_elements", {axis}}, {table, indices});
}

// Exporters expand the indices to pick whole rows, which are then read as rows.
Value gather_elements(Builder& b, const OnnxNode& node) {
  const int64_t axis = element_axis(b, node);
  const Value table = node.input(0);
  const Shape& shape = node.input(1).shape();
  const Value distinct = beneath_broadcast(node.input(1));
  const auto is_whole = [&](int64_t i) { return distinct.dim(i) == 1 && shape[i] == table.dim(i); };
  int64_t rank = table.rank();
  while (rank > axis + 1 && is_whole(rank - 1)) --rank;
  if (rank == axis + 1 && std::ranges::all_of(axes_from(0, axis), is_whole)) {
    return take(table, broadcast_to(flattened(distinct), {shape[axis]}), axis);
  }
  if (rank == table.rank()) return gather_singly(table, as_indices(node.input(1)), axis);
  const Value rows = reshape(distinct, {distinct.shape().begin(), distinct.shape().begin() + rank});
  const Value indices =
      broadcast_to(checked_index(rows, table.dim(axis)), {shape.begin(), shape.begin() + rank});
  return gather_at(table, coordinates_along(indices, axis));
}

Value gather_nd(Builder& b, const OnnxNode& node) {
  Value table = node.input(0);
  const int64_t batch_axes = node.integer("batch_dims", 0);
  const std::vector<Value> columns = index_columns(node, batch_axes);
  if (batch_axes == 0 && columns.size() == 1) return take(table, columns[0], 0);
  std::vector<Value> coordinates;
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    table = with_size(table, axis, columns[0].dim(axis), "a batch of indices");
    coordinates.push_back(positions(b, table.dim(axis), axis, columns[0].rank()));
  }
  for (const Value column : columns) {
    coordinates.push_back(checked_index(column, table.dim(std::ssize(coordinates))));
  }
  return gather_at(table, coordinates);
}

Value reverse_sequence(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t time = node.integer("time_axis", 0);
  if (x.rank() < 2 || (time != 0 && time != 1) || node.integer("batch_axis", 1) != 1 - time) {
    fail(ErrorCode::kInvalidModel, "time and batch must be the first two axes of its input");
  }
  const Value batch = positions(b, x.dim(1 - time), 1 - time, 2);
  const Value given = shaped_as(node.input(1), {x.dim(1 - time)}, "the list of lengths");
  const Value lengths = reshape(within(given, 0, x.dim(time)), batch.shape());
  const Value step = positions(b, x.dim(time), time, 2);
  return gather_at(
      x, coordinates_along(select(map(kLess, step, lengths), lengths - step + -1, step), time));
}

}  // namespace

std::vector<Operator> indexing_operators() {
  return {
      {"Gather", gather_slices},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
  };
}

}  // namespace quench::onnx
