#include "passes/fusion/place_pieces.h"

#include "ir/compose.h"
#include "ir/match.h"
#include "passes/fusion/fusion_groups.h"

namespace quench {
namespace {

constexpr size_t kMostPieces = 16;

bool can_be_stored_apart(const Graph& graph, ValueId piece, std::span<const int> uses,
                         ValueId last_barrier) {
  const Node& outer = graph.producer(piece);
  const ValueId computed = outer.as<Reshape>() != nullptr ? outer.inputs[0] : piece;
  const Op& op = graph.producer(computed).op;
  const bool is_stored_by_program =
      !is_source(op) && !is_view(op) && !stands_alone(op) && (!is_anchor(op) || takes_epilogue(op));
  return is_stored_by_program && uses[piece] == 1 && uses[computed] == 1 &&
         computed > last_barrier && keeps_rows(graph, piece);
}

}  // namespace

Rewrite compute_before_concat(const Match& m) {
  if (!is_elementwise(m.root.node().op)) return {};
  std::vector<Value> operands;
  Value joined;
  for (size_t i = 0; i < m.root.node().inputs.size(); ++i) {
    const Value operand = operands.emplace_back(m.root.operand(i));
    if (is_source(beneath_views(operand).node().op)) continue;
    if (joined || operand.as<Concat>() == nullptr) return {};
    joined = operand;
  }
  if (!joined || joined.node().inputs.size() > kMostPieces) return {};
  if (!m.has_one_user(joined)) return declined("the joined value is also used elsewhere");
  if (m.root.dtype() == DType::kF32 && size_of(joined.dtype()) < sizeof(float))
    return declined("the pieces would be stored wider");
  m.absorb(joined);
  Slice range = {joined.as<Concat>()->axis};
  std::vector<Value> results;
  for (size_t i = 0; i < joined.node().inputs.size(); ++i) {
    range = {range.axis, range.start + range.size, joined.operand(i).dim(range.axis)};
    std::vector<Value> parts;
    for (const Value x : operands) parts.push_back(x == joined ? x.operand(i) : slice(x, range));
    results.push_back(m.root.builder().add(m.root.node().op, parts));
  }
  return m.root.builder().add(joined.node().op, results);
}

Graph place_pieces(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  Builder b(Builder::Mode::kVerbatim);
  b.inherit_facts(graph.checks, graph.ranges);
  std::vector<Value> translated;
  ValueId last_barrier = -1;
  for (const Node& node : graph.nodes) {
    b.set_sources(node.sources);
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) {
      const bool needs_copy =
          node.as<Concat>() != nullptr && !can_be_stored_apart(graph, input, uses, last_barrier);
      operands.push_back(needs_copy ? map(ScalarOp::kCopy, translated[input]) : translated[input]);
    }
    const ValueId first = b.add(node.op, operands).id();
    for (int i = 0; i < node.output_count; ++i) translated.emplace_back(b, first + i);
    if (is_barrier(node.op)) last_barrier = node.output;
  }
  for (const GraphOutput& output : graph.outputs) b.output(output.name, translated[output.value]);
  return b.finish();
}

}  // namespace quench
