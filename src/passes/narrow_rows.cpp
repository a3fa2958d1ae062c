#include "passes/narrow_rows.h"

#include <algorithm>

#include "ir/compose.h"
#include "ir/rebuild.h"
#include "ir/symbols.h"

namespace quench {
namespace {

// The part of a value that is read; none means all of it.
using Part = std::optional<Slice>;

Slice along(Slice part, int64_t axis) {
  part.axis = axis;
  return part;
}

// The axis of `from` that a reshape to `to` leaves in place as `axis`.
std::optional<int64_t> axis_before_reshape(const Shape& from, const Shape& to, int64_t axis) {
  const Dim outer = product(std::span(to).first(axis));
  const Dim inner = product(std::span(to).subspan(axis + 1));
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == to[axis] && product(std::span(from).first(i)) == outer &&
        product(std::span(from).subspan(i + 1)) == inner) {
      return i;
    }
  }
  return std::nullopt;
}

// What `node` reads of each operand to give only `part`; empty if it cannot do with less.
std::vector<Part> parts_needed(const Graph& graph, const Node& node, const Slice& part) {
  const Shape& shape = graph.type(node.output).shape;
  const bool is_of_rows = part.axis + 1 < std::ssize(shape);
  if (is_elementwise(node.op) || (is_row_op(node.op) && is_of_rows)) {
    return std::vector<Part>(node.inputs.size(), part);
  }
  if (is_any<Quantize, Dequantize>(node.op)) {
    const int64_t block =
        (node.as<Quantize>() != nullptr ? node.as<Quantize>()->blocks
                                        : node.as<Dequantize>()->blocks)[part.axis];
    const Part of_scales = block == 1 ? Part(part) : std::nullopt;
    if (block <= 1 && is_of_rows) return {part, of_scales, of_scales};
  }
  if (node.as<MatMul>() != nullptr && is_of_rows && graph.type(node.inputs[1]).rank() == 2) {
    return {part, std::nullopt};
  }
  if (node.as<Attention>() != nullptr && part.axis == 1) {
    std::vector<Part> parts = {along(part, 2), std::nullopt, std::nullopt};
    parts.resize(node.inputs.size(), along(part, 2));
    return parts;
  }
  if (const auto* transposition = node.as<Transpose>()) {
    return {along(part, transposition->permutation[part.axis])};
  }
  if (node.as<Reshape>() != nullptr) {
    const auto axis = axis_before_reshape(graph.type(node.inputs[0]).shape, shape, part.axis);
    if (axis) return {along(part, *axis)};
  }
  return {};
}

bool uses_any(const Op& op, const Symbols& symbols) {
  Symbols used;
  collect_symbols(op, used);
  return std::ranges::any_of(used, [&](const std::string& name) { return symbols.contains(name); });
}

// For each value, the part of it to compute.
std::vector<Part> parts_to_compute(const Graph& graph) {
  // A part with one of these is not known ahead of its barrier.
  Symbols late_symbols;
  for (const Node& node : graph.nodes)
    late_symbols.insert(defined_symbols(node.op).begin(), defined_symbols(node.op).end());
  std::vector<Part> parts(graph.values.size());
  std::vector<bool> is_read(graph.values.size());
  const auto read = [&](ValueId value, const Part& part) {
    parts[value] = !is_read[value] || parts[value] == part ? part : std::nullopt;
    is_read[value] = true;
  };
  for (const GraphOutput& output : graph.outputs) read(output.value, std::nullopt);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    Part& own = parts[node->output];
    std::vector<Part> needed = own ? parts_needed(graph, *node, *own) : std::vector<Part>();
    if (needed.empty()) std::fill_n(&own, node->output_count, std::nullopt);
    if (node->as<Slice>() != nullptr && !uses_any(node->op, late_symbols))
      needed = {*node->as<Slice>()};
    needed.resize(node->inputs.size());
    for (size_t i = 0; i < needed.size(); ++i) read(node->inputs[i], needed[i]);
  }
  return parts;
}

}  // namespace

Graph narrow_rows(const Graph& graph) {
  const std::vector<Part> parts = parts_to_compute(graph);
  return rebuild(graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
    if (node.as<Slice>() != nullptr && parts[node.inputs[0]]) return operands[0];
    const Part& part = parts[node.output];
    if (!part) return Value();
    const std::vector<Part> needed = parts_needed(graph, node, *part);
    std::vector<Value> narrowed(operands.begin(), operands.end());
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i] && !parts[node.inputs[i]]) narrowed[i] = slice(operands[i], *needed[i]);
    }
    Op op = node.op;
    if (auto* reshaping = std::get_if<Reshape>(&op)) reshaping->shape[part->axis] = part->size;
    return b.add(op, narrowed);
  });
}

}  // namespace quench
