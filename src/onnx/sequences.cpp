// Operators on sequences and optionals. They only sort values; nothing of them is left at run time.
#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/scope.h"

namespace quench::onnx {
namespace {

constexpr int64_t kLongestSequence = 1 << 16;

Item first_of(const Items& inputs) { return inputs.empty() ? Item() : inputs[0]; }

// The elements along axis 0, if the sequence's length is open.
Value stack_in(const Items& inputs) {
  return first_of(inputs).kind == Item::Kind::kStack ? inputs[0].values[0] : Value();
}

// Input `input` as an index below `end` into `length` elements; the last one if it is left out.
int64_t position(const OnnxNode& node, size_t input, int64_t length, int64_t end) {
  const Extents given = node.has_input(input) ? node.integers(input) : Extents{end - 1};
  if (given.size() != 1 || given[0] < -length || given[0] >= end)
    fail(ErrorCode::kInvalidModel, "a sequence of {} has no position {}", length, to_string(given));
  return given[0] < 0 ? given[0] + length : given[0];
}

Items empty(const Scope& /*scope*/, const OnnxNode& /*node*/, const Items& /*inputs*/) {
  return {Item::sequence({})};
}

Items construct(const Scope& /*scope*/, const OnnxNode& node, const Items& /*inputs*/) {
  return {Item::sequence({node.inputs().begin(), node.inputs().end()})};
}

Items length(const Scope& scope, const OnnxNode& /*node*/, const Items& inputs) {
  if (const Value all = stack_in(inputs)) return {size_value(scope.builder(), all.dim(0))};
  return {size_value(scope.builder(), std::ssize(first_of(inputs).elements()))};
}

Items insert(const Scope& /*scope*/, const OnnxNode& node, const Items& inputs) {
  if (Item longer = first_of(inputs); longer.kind == Item::Kind::kTail && !node.has_input(2)) {
    longer.values.push_back(node.input(1));
    return {longer};
  }
  if (const Value all = stack_in(inputs); all && !node.has_input(2))
    return {{Item::Kind::kStack, {concat({{all, stack({node.input(1)}, 0)}}, 0)}}};
  std::vector<Value> elements = first_of(inputs).elements();
  const int64_t size = std::ssize(elements);
  elements.insert(elements.begin() + position(node, 2, size, size + 1), node.input(1));
  return {Item::sequence(elements)};
}

Items erase(const Scope& /*scope*/, const OnnxNode& node, const Items& inputs) {
  std::vector<Value> elements = first_of(inputs).elements();
  if (elements.empty()) fail(ErrorCode::kInvalidModel, "its sequence is empty");
  elements.erase(elements.begin() + position(node, 1, std::ssize(elements), std::ssize(elements)));
  return {Item::sequence(elements)};
}

Items at(const Scope& /*scope*/, const OnnxNode& node, const Items& inputs) {
  if (const Value all = stack_in(inputs)) return {gather(all, reshape(node.input(1), {}), 0)};
  const std::vector<Value> elements = first_of(inputs).elements();
  if (uniform_value(node.input(1)) || elements.empty())
    return {elements[position(node, 1, std::ssize(elements), std::ssize(elements))]};
  if (!std::ranges::all_of(elements, [&](Value x) { return x.type() == elements[0].type(); }))
    fail(ErrorCode::kUnsupported, "its position must be constant, as the elements differ in shape");
  return {gather(stack(elements, 0), reshape(node.input(1), {}), 0)};
}

Shape split_sizes(const OnnxNode& node, const Dim& total) {
  if (node.has_input(1) && node.input(1).rank() > 0) return sizes_in(node.input(1));
  const Dim each = node.has_input(1) ? sizes_in(node.input(1))[0] : 1;
  if (provably_at_most(each, 0)) fail(ErrorCode::kInvalidModel, "its split must be positive");
  const Dim count = exact_div(total, each).value_or(floor_div(total + each - 1, each));
  if (!count.is_constant() || count.constant() > kLongestSequence) {
    fail(ErrorCode::kUnsupported,
         "the sequence would have {} elements, but needs a constant number, at most {}; fix the "
         "sizes with --shape",
         to_string(count), kLongestSequence);
  }
  Shape sizes(count.constant(), each);
  if (!sizes.empty()) sizes.back() = total - each * (count - 1);
  return sizes;
}

// For pieces of one element, as many as an open size.
std::optional<Item> split_into_stack(const OnnxNode& node, int64_t axis) {
  const Value x = node.input(0);
  const bool is_by_ones =
      !node.has_input(1) || (node.input(1).rank() == 0 && uniform_value(node.input(1)) == 1);
  if (!is_by_ones || x.dim(axis).is_constant()) return std::nullopt;
  const Value all = move_axis(x, axis, 0);
  Shape shape = all.shape();
  if (node.has_input(1) || node.integer("keepdims", 1) != 0)
    shape.insert(shape.begin() + axis + 1, 1);
  return Item(Item::Kind::kStack, {reshape(all, shape)});
}

Items split(const Scope& /*scope*/, const OnnxNode& node, const Items& /*inputs*/) {
  const int64_t axis = resolve_axis(node.integer("axis", 0), node.input(0).rank());
  if (const std::optional<Item> all = split_into_stack(node, axis)) return {*all};
  const Shape sizes = split_sizes(node, node.input(0).dim(axis));
  const Value x = with_size(node.input(0), axis,
                            std::accumulate(sizes.begin(), sizes.end(), Dim(0)), "splitting");
  std::vector<Value> pieces;
  Dim start = 0;
  for (const Dim& size : sizes) {
    const Value piece = slice(x, {axis, std::exchange(start, start + size), size});
    Shape shape = piece.shape();
    if (!node.has_input(1) && node.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
    pieces.push_back(reshape(piece, shape));
  }
  return {Item::sequence(pieces)};
}

Value join_stack(const OnnxNode& node, Value all) {
  const bool new_axis = node.integer("new_axis", 0) != 0;
  const int64_t axis = resolve_axis(node.integer("axis"), all.rank() - (new_axis ? 0 : 1));
  const Value moved = move_axis(all, 0, axis);
  if (new_axis) return moved;
  Shape shape = moved.shape();
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  return reshape(moved, shape);
}

Items join_elements(const Scope& /*scope*/, const OnnxNode& node, const Items& inputs) {
  if (const Value all = stack_in(inputs)) return {join_stack(node, all)};
  const std::vector<Value> elements = first_of(inputs).elements();
  if (elements.empty()) fail(ErrorCode::kInvalidModel, "its sequence is empty");
  const int64_t axis = node.integer("axis");
  if (node.integer("new_axis", 0) != 0) return {stack(elements, axis)};
  return {concat(elements, resolve_axis(axis, elements[0].rank()))};
}

Items map_elements(const Scope& scope, const OnnxNode& node, const Items& inputs) {
  const LoadedGraph& body = scope.library().graph(node.graph("body"));
  const size_t count = first_of(inputs).elements().size();
  Items results(body.proto.outputs.size(), Item::sequence({}));
  for (size_t i = 0; i < count; ++i) {
    Items arguments = inputs;
    for (Item& argument : arguments) {
      if (argument.kind != Item::Kind::kSequence) continue;
      if (argument.values.size() != count)
        fail(ErrorCode::kInvalidModel, "its sequences differ in length");
      argument = argument.values[i];
    }
    const Items outputs = scope.inner().translate(body, arguments);
    for (size_t k = 0; k < results.size(); ++k) results[k].values.push_back(outputs[k].tensor());
  }
  return results;
}

Items make_optional(const Scope& /*scope*/, const OnnxNode& /*node*/, const Items& inputs) {
  return {first_of(inputs)};
}

Items has_element(const Scope& scope, const OnnxNode& /*node*/, const Items& inputs) {
  return {
      scope.builder().scalar(DType::kBool, first_of(inputs).kind == Item::Kind::kNothing ? 0 : 1)};
}

Items get_element(const Scope& /*scope*/, const OnnxNode& /*node*/, const Items& inputs) {
  if (first_of(inputs).kind == Item::Kind::kNothing)
    fail(ErrorCode::kInvalidModel, "its optional is empty");
  return {inputs[0]};
}

}  // namespace

StructuralTable sequence_operators() {
  return {
      {"ConcatFromSequence", join_elements},
      {"Optional", make_optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SequenceMap", map_elements},
      {"SplitToSequence", split},
  };
}

}  // namespace quench::onnx
