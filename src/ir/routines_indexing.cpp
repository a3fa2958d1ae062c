// Routines that check indices, and read and write by them.
#include "ir/routines_indexing.h"

#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/evaluate.h"

namespace quench {
namespace {

using Operands = std::span<const Type>;
using Checks = std::vector<Check>;

// (x i64; low, high) -> x, unless one of its elements is outside low..high.
Type within_type(const Host& op, Operands in, Checks& /*checks*/) {
  Signature(op, in, 1, 2).need(in[0].dtype == DType::kI64, "i64");
  return in[0];
}

void within(const RoutineCall& call) {
  const std::span<const int64_t> values = call.operands[0].elements<int64_t>();
  for (const int64_t value : values) {
    if (value >= call.integers[0] && value <= call.integers[1]) continue;
    fail(ErrorCode::kInvalidInput, "{} is out of the range {} to {}", value, call.integers[0],
         call.integers[1]);
  }
  std::ranges::copy(values, call.result.mutable_elements<int64_t>().begin());
}

// (axes i64 [n]; rank) -> i64 [2 * rank]: those axes and then the others, and that list's inverse.
Type axis_order_type(const Host& op, Operands in, Checks& /*checks*/) {
  Signature(op, in, 1, 1).need(in[0].dtype == DType::kI64, "i64");
  return {DType::kI64, {2 * op.integers[0]}};
}

void axis_order(const RoutineCall& call) {
  const int64_t rank = call.integers[0];
  const std::span<int64_t> order = call.result.mutable_elements<int64_t>().first(rank);
  const std::span<int64_t> places = call.result.mutable_elements<int64_t>().last(rank);
  std::ranges::fill(places, -1);
  int64_t count = 0;
  const auto append = [&](int64_t axis) {
    places[axis] = count;
    order[count++] = axis;
  };
  for (const int64_t given : call.operands[0].elements<int64_t>()) {
    if (given < -rank || given >= rank) {
      fail(ErrorCode::kInvalidInput, "there is no axis {} at rank {}", given, rank);
    }
    const int64_t axis = given < 0 ? given + rank : given;
    if (places[axis] >= 0) fail(ErrorCode::kInvalidInput, "axis {} is named twice", axis);
    append(axis);
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (places[axis] < 0) append(axis);
  }
}

// (table, indices i64; axis) -> result[.., j, ..] = table[.., indices[.., j, ..], ..]. The operands
// differ in size only along the axis. Negative indices count from the end.
Type gather_elements_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 2, 1);
  const int64_t axis = signature.constant(0, 0, std::min(in[0].rank(), in[1].rank()) - 1);
  Type indices = {DType::kI64, in[0].shape};
  indices.shape[axis] = in[1].shape[axis];
  signature.need(in[1] == indices, "i64 indices that match the table along the other axes");
  return {in[0].dtype, indices.shape};
}

void gather_elements(const RoutineCall& call) {
  const Tensor& table = call.operands[0];
  const int64_t axis = call.integers[0];
  const int64_t size = table.shape()[axis];
  const int64_t inner = element_count(std::span(table.shape()).subspan(axis + 1));
  const int64_t block = call.result.shape()[axis] * inner;
  const std::span<const int64_t> indices = call.operands[1].elements<int64_t>();
  visit_width(size_of(table.dtype()), [&]<class T>(T) {
    const T* from = table.elements<T>().data();
    T* to = call.result.mutable_elements<T>().data();
    for (int64_t first = 0; first < std::ssize(indices); first += block, from += size * inner) {
      for (int64_t i = first, column = 0; i < first + block; ++i) {
        const int64_t index = indices[i] < 0 ? indices[i] + size : indices[i];
        if (index < 0 || index >= size) fail_on_index(indices[i], size);
        to[i] = from[index * inner + column];
        if (++column == inner) column = 0;
      }
    }
  });
}

// (table [rows, rest..], numbers i64 [some..], updates [some.., rest..]; scalar op) -> the table,
// where in turn each numbered row is replaced by its update (copy), or by op(row, update).
Type scatter_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 3, 1);
  const ScalarInfo& join =
      info(static_cast<ScalarOp>(signature.constant(0, 0, static_cast<int>(ScalarOp::kSelect))));
  signature.need(in[0].rank() > 0 && in[1].dtype == DType::kI64, "a table and i64 indices");
  Type updates = {in[0].dtype, in[1].shape};
  updates.shape.insert(updates.shape.end(), in[0].shape.begin() + 1, in[0].shape.end());
  signature.need(in[2] == updates, "an update of the table's type for each index");
  const bool joins = join.arity == 2 && join.result == ScalarInfo::Result::kSameType &&
                     join.function(in[0].dtype) != nullptr;
  signature.need(joins || join.op == ScalarOp::kCopy, "an op that joins two elements");
  return in[0];
}

void scatter(const RoutineCall& call) {
  const Tensor& table = call.operands[0];
  std::copy_n(table.data(), table.byte_size(), call.result.mutable_data());
  const int64_t rows = table.shape()[0];
  const int64_t columns = rows == 0 ? 0 : table.size() / rows;
  const size_t row_bytes = columns * size_of(table.dtype());
  const auto op = static_cast<ScalarOp>(call.integers[0]);
  const MapFunction join = info(op).function(table.dtype());
  const std::byte* update = call.operands[2].data();
  for (const int64_t number : call.operands[1].elements<int64_t>()) {
    if (number < 0 || number >= rows) fail_on_index(number, rows);
    std::byte* row = call.result.mutable_data() + number * row_bytes;
    if (op == ScalarOp::kCopy) {
      std::copy_n(update, row_bytes, row);
    } else {
      const void* operands[] = {row, update};
      join(operands, row, columns);
    }
    update += row_bytes;
  }
}

}  // namespace

Signature::Signature(const Host& op, Operands operands, size_t operand_count, size_t integer_count)
    : op_(op), operands_(operands) {
  if (operands.size() == operand_count && op.integers.size() == integer_count) return;
  need(false, fmt::format("{} operands and {} integers", operand_count, integer_count));
}

void Signature::need(bool condition, std::string_view what) const {
  if (condition) return;
  fail(ErrorCode::kInvalidModel, "{} needs {}, but has ({}) and {}", op_.routine, what,
       join(operands_, ", ", [](const Type& type) { return to_string(type); }),
       to_string(op_.integers));
}

int64_t Signature::constant(size_t index, int64_t low, int64_t high) const {
  const Dim& value = op_.integers[index];
  need(value.is_constant() && value.constant() >= low && value.constant() <= high,
       fmt::format("an integer {} from {} to {}", index, low, high));
  return value.constant();
}

DType Signature::dtype(size_t index) const {
  return static_cast<DType>(constant(index, 0, static_cast<int>(DType::kBool)));
}

const Type& Signature::rows_of_keys() const {
  const DType dtype = operands_[0].dtype;
  need(operands_[0].rank() > 0 &&
           (dtype == DType::kF32 || dtype == DType::kF64 || dtype == DType::kI64),
       "rows of f32, f64 or i64");
  return operands_[0];
}

std::vector<Routine> indexing_routines() {
  std::vector<Routine> routines = {
      {"axis_order", axis_order_type, axis_order},
      {"gather_elements", gather_elements_type, gather_elements},
      {"scatter", scatter_type, scatter},
      {"within", within_type, within},
  };
  for (const auto family : {ordering_routines, numeric_routines, packing_routines}) {
    std::ranges::copy(family(), std::back_inserter(routines));
  }
  return routines;
}

}  // namespace quench
