// Operators that make constants and sizes, or give the same elements another shape.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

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
  return b.constant(node.tensor("value"));
}

Value constant_of_shape(Builder& b, const OnnxNode& node) {
  const Value element =
      node.has("value") ? b.constant(node.tensor("value")) : b.scalar(DType::kF32, 0);
  return broadcast_to(reshape(element, {}), node.dims(0));
}

// A float scalar as a Dim, if it is a whole constant or a size that was cast.
std::optional<Dim> whole_number(Value x) {
  if (const std::optional<double> value = uniform_value(x)) {
    const auto whole = convert<int32_t>(*value);
    return whole == *value ? std::optional<Dim>(whole) : std::nullopt;
  }
  const Value source = beneath_views(x);
  if (source.as<Cast>() == nullptr || is_half(x.dtype())) return std::nullopt;
  const std::optional<std::vector<Dim>> dims = dims_in(source.operand(0));
  return dims && dims->size() == 1 ? std::optional(dims->front()) : std::nullopt;
}

Dim steps_between(const Dim& start, const Dim& limit, int64_t step) {
  return max(floor_div(limit - start + step - (step > 0 ? 1 : -1), step), 0);
}

Dim range_size(const OnnxNode& node) {
  const std::optional<double> delta = uniform_value(node.input(2));
  if (!delta || *delta == 0)
    fail(ErrorCode::kUnsupported, "its step must be a constant other than 0");
  if (is_integer(node.input(0).dtype())) {
    return steps_between(node.dims(0)[0], node.dims(1)[0], node.integers(2)[0]);
  }
  const std::optional<Dim> first = whole_number(node.input(0));
  const std::optional<Dim> end = whole_number(node.input(1));
  const std::optional<Dim> step = whole_number(node.input(2));
  if (first && end && step) return steps_between(*first, *end, step->constant());
  const std::optional<double> start = uniform_value(node.input(0));
  const std::optional<double> limit = uniform_value(node.input(1));
  if (!start || !limit) {
    fail(ErrorCode::kUnsupported,
         "a range of floats must have constant ends, or go in whole steps");
  }
  return max(convert<int64_t>(std::ceil((*limit - *start) / *delta)), 0);
}

Value range(Builder& b, const OnnxNode& node) {
  const DType dtype = node.input(0).dtype();
  for (const size_t index : {0, 1, 2}) {
    if (node.input(index).dtype() != dtype || product(node.input(index).shape()) != 1) {
      fail(ErrorCode::kInvalidModel, "it needs three scalars of one type");
    }
  }
  // A half type cannot hold every position.
  const DType wide = is_half(dtype) ? DType::kF32 : dtype;
  const auto scalar = [&](size_t index) { return cast(reshape(node.input(index), {}), wide); };
  return cast(cast(b.add(Iota{range_size(node)}), wide) * scalar(2) + scalar(0), dtype);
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

// Reshaping [broadcast(a, b), ..] to [a, ..] keeps its meaning only where the broadcast is a.
Shape with_broadcasts_settled(Builder& b, Shape from, const Shape& to) {
  for (Dim& size : from) {
    const Atom* either = as_atom(size, Atom::Kind::kBroadcast);
    if (either == nullptr || std::count(to.begin(), to.end(), size) > 0) continue;
    const auto chosen = std::find_first_of(to.begin(), to.end(), either->arguments.begin(),
                                           either->arguments.end());
    if (chosen == to.end()) continue;
    b.require(
        {Check::Relation::kEqual, size, *chosen,
         fmt::format("the shape {} cannot be reshaped to {}", to_string(from), to_string(to))});
    size = *chosen;
  }
  return from;
}

// A 0 stands for the operand's size. One that only turns up at run time would change the shape that
// everything after it was compiled for, so it is refused unless the operand's size is 0 too.
Shape with_zeros_copied(Value x, Shape target) {
  for (int axis = 0; axis < std::ssize(target); ++axis) {
    Dim& size = target[axis];
    if (size == 0) size = x.dim(resolve_axis(axis, x.rank()));
    if (size.is_constant() || axis >= x.rank()) continue;
    x.builder().require({Check::Relation::kAtMost, min(x.dim(axis), 1), size,
                         fmt::format("reshaping needs {} to be positive", to_string(size))});
  }
  return target;
}

Value reshape_to(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  Shape target = node.dims(1);
  if (node.integer("allowzero", 0) == 0) target = with_zeros_copied(x, target);
  const Dim total = product(with_broadcasts_settled(b, x.shape(), target));
  if (const auto open = std::find(target.begin(), target.end(), -1); open != target.end()) {
    *open = 1;
    *open = floor_div(total, product(target));
  }
  return reshape(x, target);
}

Value flatten(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  int64_t axis = node.integer("axis", 1);
  if (axis != x.rank()) axis = resolve_axis(axis, x.rank());
  const std::span<const Dim> sizes = x.shape();
  return reshape(x, {product(sizes.first(axis)), product(sizes.subspan(axis))});
}

Value squeeze(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const Extents axes = resolve_axes(node.attribute_or_input("axes", 1), x.rank());
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    if (axes.empty() ? size == 1 : std::binary_search(axes.begin(), axes.end(), axis)) {
      with_size(x, axis, 1, "squeezing");
      continue;
    }
    kept.push_back(size);
    if (!axes.empty() || size.is_constant()) continue;
    b.require({Check::Relation::kAtMost, 2, size,
               fmt::format("squeezing with no axes would change rank where {} is 1; fix that size "
                           "with --dim or --shape",
                           to_string(size))});
  }
  return reshape(x, kept);
}

Value unsqueeze(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const Extents axes = node.attribute_or_input("axes", 1);
  Shape target = x.shape();
  for (const int64_t axis : resolve_axes(axes, x.rank() + std::ssize(axes))) {
    target.insert(target.begin() + axis, 1);
  }
  return reshape(x, target);
}

Value permute(Builder& /*b*/, const OnnxNode& node) {
  Extents reversed(node.input(0).rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return transpose(node.input(0), node.integers("perm", reversed));
}

Value expand(Builder& b, const OnnxNode& node) {
  return broadcast_to(node.input(0), broadcast_shapes(b, node.input(0).shape(), node.dims(1)));
}

Value tile(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const std::vector<Dim> repeats = node.dims(1);
  if (std::ssize(repeats) != x.rank())
    fail(ErrorCode::kInvalidModel, "it needs a count for each axis");
  Shape single;
  Shape repeated;
  Shape joined;
  for (int axis = 0; axis < x.rank(); ++axis) {
    single.insert(single.end(), {1, x.dim(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.dim(axis)});
    joined.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast_to(reshape(x, single), repeated), joined);
}

}  // namespace

std::vector<Operator> shape_operators() {
  return {
      {"Constant", constant}, {"ConstantOfShape", constant_of_shape},
      {"Expand", expand},     {"Flatten", flatten},
      {"Range", range},       {"Reshape", reshape_to},
      {"Shape", shape},       {"Size", size},
      {"Squeeze", squeeze},   {"Tile", tile},
      {"Transpose", permute}, {"Unsqueeze", unsqueeze},
  };
}

}  // namespace quench::onnx
