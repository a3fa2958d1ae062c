#include "passes/tied_tables.h"

#include <algorithm>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"

namespace quench {
namespace {

// Of smaller tables, a second copy costs less than the slower lookup.
constexpr int64_t kFewestElements = 1 << 12;

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  if (a.dtype() != DType::kF32 || b.dtype() != DType::kF32 ||
      b.shape() != Extents{a.shape()[1], a.shape()[0]})
    return false;
  // Most that differ do so at once.
  if (a.elements<uint32_t>()[0] != b.elements<uint32_t>()[0]) return false;
  return identical(transposed(a, {{1, 0}}), b);
}

Value vector_of(Builder& b, const Extents& values) {
  return b.constant(integer_tensor_of(DType::kI64, {std::ssize(values)}, values));
}

}  // namespace

Graph tie_tables(const Graph& graph) {
  std::vector<const Tensor*> matrices;
  for (const Node& node : graph.nodes) {
    const auto* weights =
        is_any<MatMul>(node.op) ? graph.producer(node.inputs[1]).as<Const>() : nullptr;
    if (weights != nullptr) matrices.push_back(&weights->stored);
  }
  return rebuild(graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
    if (node.as<Gather>() == nullptr || node.as<Gather>()->axis != 0) return Value();
    const Tensor* table = plain_constant(operands[0]);
    if (table == nullptr || table->rank() != 2 || table->size() < kFewestElements) return Value();
    const auto tied = std::ranges::find_if(
        matrices, [&](const Tensor* weights) { return is_transpose_of(*table, *weights); });
    if (tied == matrices.end()) return Value();
    return move_axis(gather(b.constant(**tied), operands[1], 1), 0, operands[1].rank());
  });
}

Rewrite look_up_in_layout(const Match& m) {
  if (m.root.as<Gather>() == nullptr) return {};
  const auto* table = m.root.operand(0).as<Const>();
  if (table == nullptr || table->layout.empty()) return {};
  Builder& b = m.root.builder();
  const Value indices = m.root.operand(1);
  // Columns that lie whole are the rows of a plain table.
  if (table->layout == Layout{{1, table->shape[1]}, {0, table->shape[0]}}) {
    const Value rows = b.constant(table->stored.reshaped({table->shape[1], table->shape[0]}));
    return move_axis(gather(rows, indices, 0), indices.rank(), 0);
  }
  Shape shape = indices.shape();
  shape.emplace_back(1);
  const Value columns =
      gather(vector_of(b, offsets_along(table->layout, 1, table->shape[1])), indices, 0);
  const Value places =
      reshape(columns, shape) + vector_of(b, offsets_along(table->layout, 0, table->shape[0]));
  const Value flat = b.constant(table->stored.reshaped({table->stored.size()}));
  return move_axis(gather(flat, places, 0), indices.rank(), 0);
}

}  // namespace quench
