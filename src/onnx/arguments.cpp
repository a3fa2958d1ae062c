#include "onnx/arguments.h"

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "ir/match.h"

namespace quench::onnx {

std::string_view choice(const OnnxNode& node, std::string_view attribute, std::string_view fallback,
                        std::initializer_list<std::string_view> choices) {
  const std::string_view chosen = node.text(attribute, fallback);
  if (std::ranges::find(choices, chosen) == choices.end()) {
    fail(ErrorCode::kInvalidModel, "its {} is {}, which is none of {}", attribute, quote(chosen),
         join(choices, ", ", quote));
  }
  return chosen;
}

Value scalar_input(const OnnxNode& node, size_t index) {
  const Value x = node.input(index);
  x.builder().require({Check::Relation::kEqual, product(x.shape()), 1,
                       fmt::format("its input {} must be one number, but has the shape {}", index,
                                   to_string(x.shape()))});
  return reshape(x, {});
}

Value as_indices(Value x) {
  if (!is_integer(x.dtype())) {
    fail(ErrorCode::kInvalidModel, "it needs integers, but has {}", to_string(x.type()));
  }
  return cast(x, DType::kI64);
}

Value list_input(const OnnxNode& node, size_t index) {
  const Value list = flattened(as_indices(node.input(index)));
  if (!list.dim(0).is_constant()) {
    fail(ErrorCode::kUnsupported,
         "its input {} must have a fixed length, but has {}; fix that with --dim or --shape", index,
         to_string(list.dim(0)));
  }
  return list;
}

bool is_constant(const OnnxNode& node, size_t index) {
  if (!node.has_input(index) || product(node.input(index).shape()) == 0) return true;
  const std::optional<std::vector<Dim>> dims = dims_in(node.input(index));
  return dims && static_extents(*dims);
}

Value shaped_as(Value x, const Shape& shape, std::string_view what_needs_it) {
  if (x.shape().size() != shape.size()) {
    fail(ErrorCode::kInvalidModel, "{} needs the shape {}, but has {}", what_needs_it,
         to_string(shape), to_string(x.shape()));
  }
  for (int axis = 0; axis < x.rank(); ++axis) x = with_size(x, axis, shape[axis], what_needs_it);
  return x;
}

Value within(Value x, const Dim& low, const Dim& high) {
  return x.builder().add(Host{"within", {low, high}}, {as_indices(x)});
}

Extents axes_from(int64_t first, int64_t rank) {
  Extents axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Extents softmax_axes(const OnnxNode& node) {
  const int rank = node.input(0).rank();
  if (node.opset() >= 13) return {resolve_axis(node.integer("axis", -1), rank)};
  return axes_from(resolve_axis(node.integer("axis", 1), rank), rank);
}

RunTimeAxes::RunTimeAxes(Value axes, int64_t rank) : count_(axes.dim(0).constant()), rank_(rank) {
  if (count_ > rank) fail(ErrorCode::kInvalidModel, "it names {} axes at rank {}", count_, rank);
  order_ = axes.builder().add(Host{"axis_order", {rank}}, {axes});
}

Value RunTimeAxes::in_order(Value per_axis) const {
  return gather(per_axis, slice(order_, {0, 0, rank_}), 0);
}

Value RunTimeAxes::merge(Value named, Value others) const {
  const Value both =
      concat({{broadcast_to(named, {count_}), broadcast_to(others, {rank_ - count_})}}, 0);
  return gather(both, slice(order_, {0, rank_, rank_}), 0);
}

}  // namespace quench::onnx
