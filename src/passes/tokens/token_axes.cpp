#include "passes/tokens/token_axes.h"

#include <algorithm>

namespace quench {
namespace {

constexpr TokenAxes kOfQueries = {0, 2};

const Extents* blocks_of(const Op& op) {
  if (const auto* quantize = std::get_if<Quantize>(&op)) return &quantize->blocks;
  const auto* dequantize = std::get_if<Dequantize>(&op);
  return dequantize != nullptr ? &dequantize->blocks : nullptr;
}

// The first axis after `after` that has this size and this many elements ahead of it.
std::optional<int64_t> axis_with(const Shape& shape, const Dim& outer, const Dim& size,
                                 int64_t after = -1) {
  for (int64_t axis = after + 1; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == size && product(std::span(shape).first(axis)) == outer) return axis;
  }
  return std::nullopt;
}

}  // namespace

TokenAxesMap::TokenAxesMap(const Graph& graph, ValueId mask)
    : graph_(graph), padded_(graph.type(mask).shape), axes_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    if (node.output_count == 1) axes_[node.output] = find(node);
  }
}

std::optional<TokenAxes> TokenAxesMap::after_reshape(const Shape& from, TokenAxes axes,
                                                     const Shape& to) const {
  const auto outer = [&](int64_t axis) { return product(std::span(from).first(axis)); };
  const Dim ahead_of_tokens =
      axes.is_merged() ? outer(axes.batch) * padded_[0] : outer(axes.tokens);
  const std::optional<int64_t> batch = axis_with(to, outer(axes.batch), padded_[0]);
  const std::optional<int64_t> tokens =
      axis_with(to, ahead_of_tokens, padded_[1], batch && axes.batch <= axes.tokens ? *batch : -1);
  if (batch && tokens && batch != tokens) return TokenAxes{*batch, *tokens};
  if (axes.batch > axes.tokens || ahead_of_tokens != outer(axes.batch) * padded_[0])
    return std::nullopt;
  const std::optional<int64_t> both = axis_with(to, outer(axes.batch), product(padded_));
  return both ? std::optional(TokenAxes{*both, *both}) : std::nullopt;
}

std::optional<TokenAxes> TokenAxesMap::find(const Node& node) const {
  const Shape& shape = graph_.type(node.output).shape;
  // Exporters may give each input sizes of its own, which the first node that joins them relates.
  const bool looks_padded = shape.size() >= 2 && shape[0] == padded_[0] && shape[1] == padded_[1];
  const std::optional<TokenAxes> leading = looks_padded ? std::optional(TokenAxes()) : std::nullopt;
  if (node.as<Input>() != nullptr) return leading;
  if (node.inputs.empty()) return std::nullopt;
  if (is_elementwise(node.op) || is_any<Concat>(node.op)) {
    const auto known =
        std::ranges::find_if(node.inputs, [&](ValueId x) { return axes_[x].has_value(); });
    if (known == node.inputs.end()) return std::nullopt;
    const bool joins_tokens =
        node.as<Concat>() != nullptr && axes_[*known]->has(node.as<Concat>()->axis);
    return joins_tokens ? std::nullopt : axes_[*known];
  }
  if (const auto* lookup = node.as<Gather>()) {
    const std::optional<TokenAxes>& indices = axes_[node.inputs[1]];
    if (!indices) return std::nullopt;
    return TokenAxes{indices->batch + lookup->axis, indices->tokens + lookup->axis};
  }
  const std::optional<TokenAxes>& first = axes_[node.inputs[0]];
  if (!first) return std::nullopt;
  const Shape& before = graph_.type(node.inputs[0]).shape;
  if (node.as<Reshape>() != nullptr) return after_reshape(before, *first, shape);
  if (const auto* order = node.as<Transpose>()) {
    const auto place = [&](int64_t axis) {
      return std::ranges::find(order->permutation, axis) - order->permutation.begin();
    };
    return TokenAxes{place(first->batch), place(first->tokens)};
  }
  if (node.as<Attention>() != nullptr) {
    const bool is_within_sequences = std::ranges::all_of(
        std::span(node.inputs).first(3), [&](ValueId x) { return axes_[x] == kOfQueries; });
    return is_within_sequences ? leading : std::nullopt;
  }
  bool keeps_rows = false;
  if (node.as<Broadcast>() != nullptr) {
    keeps_rows = shape[first->batch] == before[first->batch] &&
                 shape[first->tokens] == before[first->tokens];
  } else if (const auto* run = node.as<Slice>()) {
    keeps_rows = !first->has(run->axis);
  } else if (const Extents* blocks = blocks_of(node.op)) {
    keeps_rows =
        (*blocks)[first->batch] <= 1 && (*blocks)[first->batch] == (*blocks)[first->tokens];
  } else if (is_row_op(node.op) ||
             (is_any<MatMul>(node.op) && graph_.type(node.inputs[1]).rank() == 2)) {
    keeps_rows = !first->has(std::ssize(before) - 1);
  }
  return keeps_rows ? first : std::nullopt;
}

std::optional<TokenAxes> TokenAxesMap::of_operand(const Node& node, size_t operand) const {
  const std::optional<TokenAxes>& own = axes_[node.output];
  if (is_elementwise(node.op) || is_any<Concat>(node.op)) return own;
  if (const Extents* blocks = blocks_of(node.op))
    return operand == 0 || (*blocks)[own->tokens] == 1 ? own : std::nullopt;
  const bool is_by_token = node.as<Attention>() != nullptr ? operand < 3
                           : node.as<Gather>() != nullptr  ? operand == 1
                                                           : operand == 0;
  return is_by_token ? axes_[node.inputs[operand]] : std::nullopt;
}

}  // namespace quench
