// Operators that make tensors from attributes, sizes and positions.
#include <algorithm>
#include <array>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

Value constant(Builder& b, const OnnxNode& node) {
  if (node.has("value_int")) return size_value(b, node.integer("value_int"));
  if (node.has("value_float")) return b.scalar(DType::kF32, node.real("value_float"));
  if (node.has("value_ints")) {
    const Extents values = node.integers("value_ints", {});
    return b.constant(integer_tensor_of(DType::kI64, {std::ssize(values)}, values));
  }
  if (node.has("value_floats")) {
    const std::vector<double> values = node.reals("value_floats");
    return b.constant(tensor_of(DType::kF32, {std::ssize(values)}, values));
  }
  return b.constant(node.tensor(node.has("sparse_value") ? "sparse_value" : "value"));
}

Value constant_of_shape(Builder& b, const OnnxNode& node) {
  const Value element =
      node.has("value") ? b.constant(node.tensor("value")) : b.scalar(DType::kF32, 0);
  return broadcast_to(reshape(element, {}), sizes_in(list_input(node, 0)));
}

// A scalar as a Dim, if it is a size, a whole constant or a size that was cast.
std::optional<Dim> whole_number(Value x) {
  if (const std::optional<std::vector<Dim>> dims = dims_in(x)) return dims->front();
  if (const std::optional<double> value = uniform_value(x)) {
    const auto whole = convert<int32_t>(*value);
    return whole == *value ? std::optional<Dim>(whole) : std::nullopt;
  }
  const Value source = beneath_views(x);
  if (source.as<Cast>() == nullptr || !is_float(x.dtype())) return std::nullopt;
  const std::optional<std::vector<Dim>> dims = dims_in(source.operand(0));
  return dims && dims->size() == 1 ? std::optional(dims->front()) : std::nullopt;
}

Dim steps_between(const Dim& start, const Dim& limit, int64_t step) {
  return max(floor_div(limit - start + step - (step > 0 ? 1 : -1), step), 0);
}

// A Range's start, limit and step.
using Ends = std::array<Value, 3>;

// The count, if it follows from constants and shapes.
std::optional<Dim> known_count(const Ends& ends) {
  const std::optional<Dim> first = whole_number(ends[0]);
  const std::optional<Dim> end = whole_number(ends[1]);
  const std::optional<Dim> step = whole_number(ends[2]);
  if (!first || !end || !step || !step->is_constant()) return std::nullopt;
  return steps_between(*first, *end, step->constant());
}

Dim range_size(Builder& b, const Ends& ends) {
  const Value is_moving = map(kNot, map(kEqual, ends[2], filled(ends[2], 0)));
  b.require({Check::Relation::kEqual, sizes_in(is_moving)[0], 1, "its step is 0"});
  if (std::optional<Dim> count = known_count(ends)) return std::move(*count);
  const bool is_real = is_float(ends[0].dtype());
  const auto wide = [&](Value x) { return cast(x, is_real ? DType::kF64 : DType::kI64); };
  const Value distance = wide(ends[1]) - wide(ends[0]);
  const Value step = wide(ends[2]);
  const Value count = is_real ? cast(map(kCeil, distance / step), DType::kI64)
                              : (distance + step - clamp(step, -1, 1)) / step;
  return sizes_in(map(kMax, count, filled(count, 0)))[0];
}

Value range(Builder& b, const OnnxNode& node) {
  const DType dtype = node.input(0).dtype();
  if (node.input(1).dtype() != dtype || node.input(2).dtype() != dtype) {
    fail(ErrorCode::kInvalidModel, "it needs three scalars of one type");
  }
  // A half type cannot hold every position.
  const DType wide = is_half(dtype) ? DType::kF32 : dtype;
  const auto scalar = [&](size_t index) { return cast(scalar_input(node, index), wide); };
  const Ends ends = {scalar(0), scalar(1), scalar(2)};
  return cast(cast(b.add(Iota{range_size(b, ends)}), wide) * ends[2] + ends[0], dtype);
}

Value shape(Builder& b, const OnnxNode& node) {
  const Shape& whole = node.input(0).shape();
  const auto position = [&](std::string_view attribute, int64_t fallback) {
    const int64_t index = node.integer(attribute, fallback);
    return std::clamp<int64_t>(index < 0 ? index + std::ssize(whole) : index, 0, std::ssize(whole));
  };
  const int64_t start = position("start", 0);
  const int64_t end = std::max(start, position("end", std::ssize(whole)));
  return b.from_dims(DType::kI64, {end - start}, {whole.begin() + start, whole.begin() + end});
}

Value size(Builder& b, const OnnxNode& node) {
  return size_value(b, product(node.input(0).shape()));
}

// Each element's column less its row.
Value diagonals(Builder& b, Value x) {
  resolve_axis(-2, x.rank());
  return positions(b, x.dim(-1), 1, 2) - positions(b, x.dim(-2), 0, 2);
}

Value eye_like(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  need_rank(x, 2);
  return cast(map(kEqual, diagonals(b, x), size_value(b, node.integer("k", 0))),
              node.has("dtype") ? dtype_of(node.integer("dtype")) : x.dtype());
}

Value triangle(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const Value edge = node.has_input(1) ? as_indices(scalar_input(node, 1)) : size_value(b, 0);
  const Value kept = node.integer("upper", 1) != 0 ? map(kLessEqual, edge, diagonals(b, x))
                                                   : map(kLessEqual, diagonals(b, x), edge);
  return select(kept, x, filled(x, 0));
}

Value one_hot(Builder& b, const OnnxNode& node) {
  Shape shape = node.input(0).shape();
  const int rank = node.input(0).rank() + 1;
  const int64_t axis = resolve_axis(node.integer("axis", -1), rank);
  shape.insert(shape.begin() + axis, 1);
  const Dim depth = sizes_in(cast(scalar_input(node, 1), DType::kI64))[0];
  const Value index = reshape(cast(node.input(0), DType::kI64), shape);
  const Value place =
      select(map(kLess, index, filled(index, 0)), index + size_value(b, depth), index);
  const Value values = shaped_as(flattened(node.input(2)), {2}, "the pair of values");
  return select(map(kEqual, place, positions(b, depth, axis, rank)), slice(values, {0, 1, 1}),
                slice(values, {0, 0, 1}));
}

}  // namespace

std::vector<Operator> generating_operators() {
  return {
      {"Constant", constant}, {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},  {"OneHot", one_hot},
      {"Range", range},       {"Shape", shape},
      {"Size", size},         {"Trilu", triangle},
  };
}

}  // namespace quench::onnx
