#include "passes/view_rules.h"

#include "ir/access.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "passes/arrangement.h"

namespace quench {
namespace {

// For each axis of `joined`, the run of axes of `shape` that it consists of.
std::optional<std::vector<Extents>> joined_axes(const Shape& shape, const Shape& joined) {
  if (joined.empty()) return std::nullopt;
  std::vector<Extents> groups;
  int64_t axis = 0;
  for (const Dim& size : joined) {
    Extents& group = groups.emplace_back();
    Dim covered = 1;
    for (; covered != size; covered = covered * shape[axis++]) {
      if (axis == std::ssize(shape)) return std::nullopt;
      group.push_back(axis);
    }
  }
  for (; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) return std::nullopt;
    groups.back().push_back(axis);
  }
  return groups;
}

bool is_rearrangement(Value value) { return is_any<Reshape, Transpose>(value.node().op); }

// `x`, which has the shape of `view`, in the arrangement of the view's operand.
Value undo(Value view, Value x) {
  const auto* transposition = view.as<Transpose>();
  if (transposition == nullptr) return reshape(x, view.operand(0).shape());
  return transpose(x, inverse_of(transposition->permutation));
}

// No value if a constant could no longer be read by strides.
Value compute_beneath(const Match& m, std::vector<Value> operands, size_t varying) {
  const Value view = operands[varying];
  Builder& b = view.builder();
  if (!is_rearrangement(view))
    return m.has_one_user(view) ? b.add(m.root.node().op, operands) : Value();
  if (!m.has_one_user(view)) return {};
  for (Value& operand : operands) {
    operand = operand == view ? view.operand(0) : undo(view, operand);
    if (!access_of(b.graph(), operand.id())) return {};
  }
  const Value result = compute_beneath(m, operands, varying);
  return result ? b.add(view.node().op, {result}) : Value();
}

}  // namespace

Rewrite merge_transposes(const Match& m) {
  if (m.root.as<Transpose>() == nullptr || m.root.operand(0).as<Reshape>() == nullptr) return {};
  const Value inner = m.root.operand(0).operand(0);
  if (inner.as<Transpose>() == nullptr) return {};
  const auto groups = joined_axes(inner.shape(), m.root.operand(0).shape());
  if (!groups) return {};
  Extents order;
  for (const int64_t axis : m.root.as<Transpose>()->permutation) {
    order.insert(order.end(), (*groups)[axis].begin(), (*groups)[axis].end());
  }
  return reshape(transpose(inner, order), m.root.shape());
}

Rewrite unflatten_softmax(const Match& m) {
  if (m.root.as<Reshape>() == nullptr || m.root.operand(0).as<Softmax>() == nullptr) return {};
  const Value softmax = m.root.operand(0);
  const Value rows = softmax.operand(0);
  if (rows.as<Reshape>() == nullptr || rows.operand(0).shape() != m.root.shape() ||
      m.root.rank() == 0 || rows.dim(-1) != m.root.dim(-1) || !m.has_one_user(softmax)) {
    return {};
  }
  m.absorb(softmax);
  return softmax.builder().add(Softmax{}, {rows.operand(0)});
}

Rewrite compute_before_view(const Match& m) {
  // A copy is there to store the view.
  if (!is_elementwise(m.root.node().op) || m.root.is(ScalarOp::kCopy)) return {};
  std::vector<Value> operands;
  std::optional<size_t> varying;
  for (size_t i = 0; i < m.root.node().inputs.size(); ++i) {
    operands.push_back(m.root.operand(i));
    if (plain_constant(beneath_views(operands[i])) != nullptr) continue;
    if (varying) return {};
    varying = i;
  }
  if (!varying || !is_rearrangement(operands[*varying])) return {};
  const Op& producer = beneath_views(operands[*varying]).node().op;
  if (!is_any<MatMul, Conv>(producer) && !is_elementwise(producer)) return {};
  return compute_beneath(m, operands, *varying);
}

}  // namespace quench
