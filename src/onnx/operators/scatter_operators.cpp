// Operators that write elements by index.
#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/progression.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"
#include "onnx/operators/indexing.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// The op that joins an update with what is there. There is none for a mean.
std::optional<ScalarOp> reduction_of(const OnnxNode& node) {
  const std::string_view name =
      choice(node, "reduction", "none", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean") return std::nullopt;
  if (name == "none") return kCopy;
  if (node.input(0).dtype() == DType::kBool) return name == "add" || name == "max" ? kOr : kAnd;
  if (name == "add") return kAdd;
  if (name == "mul") return kMultiply;
  return name == "max" ? kMax : kMin;
}

// Of each element and its updates. Integers round down, and are divided first so as not to
// overflow.
Value scatter_mean(Value table, std::span<const Value> coordinates, Value updates) {
  const DType own = table.dtype();
  if (own == DType::kBool) fail(ErrorCode::kInvalidModel, "booleans have no mean");
  const DType whole = own == DType::kU64 ? own : DType::kI64;
  table = cast(table, is_float(own) ? DType::kF64 : whole);
  updates = cast(updates, table.dtype());
  const auto sum = [&](Value x, Value more) { return scatter_at(x, coordinates, more, kAdd); };
  const Value count = sum(filled(table, 1), filled(updates, 1));
  if (is_float(own)) return cast(sum(table, updates) / count, own);
  const Value divisors = gather_at(count, coordinates);
  const Value rest = sum(map(kRemainder, table, count), map(kRemainder, updates, divisors));
  // Adding count * count makes the rest positive, where division rounds down.
  return cast(sum(table / count, updates / divisors) + (rest + count * count) / count - count, own);
}

Value scatter(const OnnxNode& node, std::span<const Value> coordinates) {
  const std::optional<ScalarOp> op = reduction_of(node);
  return op ? scatter_at(node.input(0), coordinates, node.input(2), *op)
            : scatter_mean(node.input(0), coordinates, node.input(2));
}

Value scatter_elements(Builder& b, const OnnxNode& node) {
  const int64_t axis = element_axis(b, node);
  const Value indices = checked_index(node.input(1), node.input(0).dim(axis));
  return scatter(node, coordinates_along(indices, axis));
}

// The range that a column of indices names along `axis` of a table of that size. If the column
// varies, it must count up along the first of its axes from `next` on that is not of size 1.
std::optional<Slice> range_of(Value column, int64_t axis, const Dim& size, int& next) {
  const std::optional<Access> progression = progression_of(column);
  if (!progression) return std::nullopt;
  while (next < column.rank() && column.dim(next) == 1) ++next;
  Shape strides = progression->strides;
  Slice range = {axis, progression->offset, 1};
  if (next < column.rank() && strides[next] == 1) {
    range.size = column.dim(next);
    strides[next++] = 0;
  }
  if (strides != Shape(strides.size(), 0)) return std::nullopt;
  if (provably_at_most(range.start + range.size, 0)) {
    range.start = range.start + size;
  } else if (!provably_at_most(0, range.start)) {
    return std::nullopt;
  }
  // An empty range may start anywhere.
  if (!provably_at_most(1, range.size)) range.start = min(range.start, size);
  return range;
}

// PyTorch writes `x[a:b, c] = y` as a ScatterND that lists every element of that block.
std::optional<std::vector<Slice>> block_of(Value table, std::span<const Value> columns) {
  std::vector<Slice> block;
  int next = 0;
  for (int axis = 0; axis < std::ssize(columns); ++axis) {
    const std::optional<Slice> range = range_of(columns[axis], axis, table.dim(axis), next);
    if (!range) return std::nullopt;
    block.push_back(*range);
  }
  if (product(std::span(columns[0].shape()).subspan(next)) != 1) return std::nullopt;
  return block;
}

Value with_block(Value table, std::span<const Slice> block, Value updates, ScalarOp op) {
  if (block.empty()) {
    updates = reshape(updates, table.shape());
    return op == kCopy ? updates : map(op, table, updates);
  }
  const Slice& range = block[0];
  const Dim end = range.start + range.size;
  const Dim& size = table.dim(range.axis);
  const std::string problem = fmt::format("its indices are out of range along axis {}, of size {}",
                                          range.axis, to_string(size));
  table.builder().require({Check::Relation::kAtMost, 0, range.start, problem});
  table.builder().require({Check::Relation::kAtMost, end, size, problem});
  return concat({{slice(table, {range.axis, 0, range.start}),
                  with_block(slice(table, range), block.subspan(1), updates, op),
                  slice(table, {range.axis, end, size - end})}},
                range.axis);
}

Value scatter_nd(Builder& /*b*/, const OnnxNode& node) {
  const Value table = node.input(0);
  std::vector<Value> columns = index_columns(node, 0);
  Shape shape = columns[0].shape();
  shape.insert(shape.end(), table.shape().begin() + std::ssize(columns), table.shape().end());
  const Value updates = shaped_as(node.input(2), shape, "the update");
  const std::optional<std::vector<Slice>> block = block_of(table, columns);
  const std::optional<ScalarOp> op = reduction_of(node);
  if (block && op && updates.dtype() == table.dtype())
    return with_block(table, *block, updates, *op);
  for (int axis = 0; axis < std::ssize(columns); ++axis) {
    columns[axis] = checked_index(columns[axis], table.dim(axis));
  }
  return scatter(node, columns);
}

// Writes each sample's new entries into its cache, from that sample's own position on.
Value tensor_scatter(Builder& b, const OnnxNode& node) {
  const Value cache = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", -2), cache.rank());
  if (axis == 0) fail(ErrorCode::kInvalidModel, "its axis is that of the batch");
  need_rank(node.input(1), cache.rank());
  const Dim& capacity = cache.dim(axis);
  const Dim& length = node.input(1).dim(axis);
  b.require({Check::Relation::kAtMost, length, capacity, "the update is longer than the cache"});
  const bool wraps = choice(node, "mode", "linear", {"linear", "circular"}) == "circular";
  const int rank = static_cast<int>(axis) + 1;
  Value places = positions(b, length, axis, rank);
  if (node.has_input(2)) {
    const Value given = shaped_as(node.input(2), {cache.dim(0)}, "the list of positions");
    const Value starts = within(given, 0, wraps ? int64_t{1} << 62 : capacity - length);
    places = places + reshape(starts, positions(b, cache.dim(0), 0, rank).shape());
  }
  if (wraps) places = map(kRemainder, places, size_value(b, capacity));
  Shape shape(cache.shape().begin(), cache.shape().begin() + axis);
  shape.push_back(length);
  return scatter_at(cache, coordinates_along(broadcast_to(places, shape), axis), node.input(1),
                    kCopy);
}

}  // namespace

std::vector<Operator> scatter_operators() {
  return {
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace quench::onnx
