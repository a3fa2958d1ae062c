// Operators that give the same elements another shape.
#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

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

// The sizes that are known now, which an exporter has joined with those that are not.
void note_known_sizes(Value list, std::span<std::optional<Dim>> known) {
  if (const std::optional<std::vector<Dim>> dims = dims_in(list)) {
    std::ranges::copy(*dims, known.begin());
  } else if (list.as<Concat>() != nullptr) {
    for (size_t i = 0; i < list.node().inputs.size(); ++i) {
      const Dim& count = list.operand(i).dim(0);
      if (!count.is_constant()) return;
      note_known_sizes(list.operand(i), known.first(count.constant()));
      known = known.subspan(count.constant());
    }
  }
}

// Where a size is known only at run time, the rules for 0 and -1 are applied there.
Shape target_of(Builder& b, Value x, Value list, bool copies_zeros) {
  std::vector<std::optional<Dim>> known(list.dim(0).constant());
  note_known_sizes(list, known);
  Shape target;
  for (const std::optional<Dim>& size : known) target.push_back(size.value_or(1));
  if (copies_zeros) target = with_zeros_copied(x, target);
  if (std::count(known.begin(), known.end(), std::nullopt) == 0) return target;

  Value sizes = list;
  if (copies_zeros) {
    Shape own = x.shape();
    own.resize(known.size(), 0);
    sizes = select(map(kEqual, sizes, filled(sizes, 0)), sizes_value(b, own), sizes);
  }
  const Value rest = size_value(b, product(x.shape())) / map(kAbs, row_reduce(kMultiply, sizes));
  const Value is_open = map(kEqual, sizes, filled(sizes, -1));
  const Value open_count = row_reduce(kAdd, cast(is_open, DType::kI64));
  const Shape read = sizes_in(
      select(map(kAnd, is_open, map(kEqual, open_count, filled(open_count, 1))), rest, sizes));
  for (size_t i = 0; i < known.size(); ++i) {
    if (!known[i] || known[i] == -1) target[i] = read[i];
  }
  return target;
}

Value reshape_to(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const Value list =
      node.opset() < 5 ? sizes_value(b, to_shape(node.integers("shape", {}))) : list_input(node, 1);
  Shape target = target_of(b, x, list, node.integer("allowzero", 0) == 0);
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

Value squeeze_at_run_time(Builder& b, Value x, const RunTimeAxes& axes) {
  const Value own = sizes_value(b, x.shape());
  const Shape sizes = sizes_in(axes.in_order(own));
  for (const Dim& size : std::span(sizes).first(axes.count())) {
    b.require({Check::Relation::kEqual, size, 1, "squeezing needs size 1 along its axes"});
  }
  return reshape(x, {sizes.begin() + axes.count(), sizes.end()});
}

Value squeeze(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  if (!is_constant(node, 1)) return squeeze_at_run_time(b, x, {list_input(node, 1), x.rank()});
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
    b.require({Check::Relation::kAtMost, 1, max(size - 1, 1 - size),
               fmt::format("squeezing with no axes would change rank where {} is 1; fix that size "
                           "with --dim or --shape",
                           to_string(size))});
  }
  return reshape(x, kept);
}

Value unsqueeze(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  if (!is_constant(node, 1)) {
    const Value list = list_input(node, 1);
    const RunTimeAxes axes(list, x.rank() + list.dim(0).constant());
    return reshape(x, sizes_in(axes.merge(size_value(b, 1), sizes_value(b, x.shape()))));
  }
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
  const Value x = node.input(0);
  const Shape target = sizes_in(list_input(node, 1));
  const Shape shape = broadcast_shapes(b, x.shape(), target);
  const std::string problem =
      fmt::format("the shape {} cannot be expanded to {}", to_string(x.shape()), to_string(target));
  for (size_t i = 0; i < target.size(); ++i)
    b.require({Check::Relation::kEqualOrOne, target[i], shape[shape.size() - target.size() + i],
               problem});
  return broadcast_to(x, shape);
}

Value tile(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const std::vector<Dim> repeats = sizes_in(list_input(node, 1));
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

// The squares of pixels that DepthToSpace and SpaceToDepth move.
struct Blocks {
  int64_t size;
  // Whether the channel is the slowest part of the depth, rather than the fastest.
  bool channel_first;
};

Blocks blocks_of(const OnnxNode& node) {
  need_rank(node.input(0), 4);
  const int64_t size = node.integer("blocksize");
  if (size < 1) fail(ErrorCode::kInvalidModel, "its block size is {}", size);
  return {size, choice(node, "mode", "DCR", {"DCR", "CRD"}) == "CRD"};
}

// The number of blocks along an axis.
Dim whole_blocks(Value x, int64_t axis, const Dim& block) {
  const Dim count = floor_div(x.dim(axis), block);
  x.builder().require({Check::Relation::kEqual, count * block, x.dim(axis),
                       fmt::format("axis {} of the shape {} is no multiple of {}", axis,
                                   to_string(x.shape()), to_string(block))});
  return count;
}

Value depth_to_space(Builder& /*b*/, const OnnxNode& node) {
  const auto [size, channel_first] = blocks_of(node);
  const Value x = node.input(0);
  const Dim channels = whole_blocks(x, 1, Dim(size) * size);
  const Value spread =
      channel_first ? transpose(reshape(x, {x.dim(0), channels, size, size, x.dim(2), x.dim(3)}),
                                {0, 1, 4, 2, 5, 3})
                    : transpose(reshape(x, {x.dim(0), size, size, channels, x.dim(2), x.dim(3)}),
                                {0, 3, 4, 1, 5, 2});
  return reshape(spread, {x.dim(0), channels, x.dim(2) * size, x.dim(3) * size});
}

Value space_to_depth(Builder& /*b*/, const OnnxNode& node) {
  const auto [size, channel_first] = blocks_of(node);
  const Value x = node.input(0);
  const Dim height = whole_blocks(x, 2, size);
  const Dim width = whole_blocks(x, 3, size);
  const Value stacked =
      transpose(reshape(x, {x.dim(0), x.dim(1), height, size, width, size}),
                channel_first ? Extents{0, 1, 3, 5, 2, 4} : Extents{0, 3, 5, 1, 2, 4});
  return reshape(stacked, {x.dim(0), x.dim(1) * size * size, height, width});
}

}  // namespace

std::vector<Operator> shape_operators() {
  return {
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Reshape", reshape_to},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", permute},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace quench::onnx
