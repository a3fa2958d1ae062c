#include "ir/simplify.h"

#include <algorithm>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/progression.h"

namespace quench {
namespace {

using Operands = std::span<const Value>;

template <class Kind>
Value simpler(const Kind& /*op*/, Operands /*operands*/, const Type& /*type*/) {
  return {};
}

Value simpler(const Reshape& op, Operands operands, const Type& /*type*/) {
  const Value x = operands[0];
  if (x.shape() == op.shape) return x;
  if (x.as<Reshape>() != nullptr) return reshape(x.operand(0), op.shape);
  if (x.as<Broadcast>() == nullptr) return {};
  const Value small = x.operand(0);
  if (product(small.shape()) == 1) return broadcast_to(reshape(small, {}), op.shape);
  if (!same_but_for_ones(x.shape(), op.shape)) return {};
  Shape small_shape;
  int from = 0;
  for (const Dim& size : op.shape) {
    while (size != 1 && x.dim(from) == 1) ++from;
    small_shape.push_back(size == 1 ? size : small.dim(from++));
  }
  return broadcast_to(reshape(small, small_shape), op.shape);
}

Value simpler(const Transpose& op, Operands operands, const Type& type) {
  const Value x = operands[0];
  Extents moved = op.permutation;
  std::erase_if(moved, [&](int64_t axis) { return x.dim(axis) == 1; });
  if (std::is_sorted(moved.begin(), moved.end()) && x.shape() == type.shape) return x;
  if (const auto* first = x.as<Transpose>()) {
    Extents both;
    for (const int64_t axis : op.permutation) both.push_back(first->permutation[axis]);
    return transpose(x.operand(0), both);
  }
  if (x.as<Broadcast>() == nullptr) return {};
  return broadcast_to(transpose(x.operand(0), op.permutation), type.shape);
}

Value simpler(const Broadcast& op, Operands operands, const Type& /*type*/) {
  const Value x = operands[0];
  if (x.shape() == op.shape) return x;
  return x.as<Broadcast>() != nullptr ? broadcast_to(x.operand(0), op.shape) : Value();
}

// A run that lies within one piece is read from there.
Value slice_of_piece(const Slice& op, Value joined) {
  if (op.step != 1) return {};
  Dim start = op.start;
  for (size_t i = 0; i < joined.node().inputs.size() && provably_at_most(0, start); ++i) {
    const Value piece = joined.operand(i);
    if (provably_at_most(start + op.size, piece.dim(op.axis)))
      return slice(piece, {op.axis, start, op.size});
    start = start - piece.dim(op.axis);
  }
  return {};
}

Value simpler(const Slice& op, Operands operands, const Type& type) {
  const Value x = operands[0];
  if (op.start == 0 && op.step == 1 && op.size == x.dim(op.axis)) return x;
  if (const auto* first = x.as<Slice>(); first != nullptr && first->axis == op.axis) {
    return slice(x.operand(0),
                 {op.axis, first->start + op.start * first->step, op.size, first->step * op.step});
  }
  if (const auto* joined = x.as<Concat>(); joined != nullptr && joined->axis == op.axis)
    return slice_of_piece(op, x);
  if (x.as<Broadcast>() == nullptr) return {};
  const Value small = x.operand(0);
  if (small.dim(op.axis) == 1) return broadcast_to(small, type.shape);
  return small.dim(op.axis) == x.dim(op.axis) ? broadcast_to(slice(small, op), type.shape)
                                              : Value();
}

// f(broadcast(x), broadcast(y))  ->  broadcast(f(x, y)), along the axes that all operands repeat.
Value compute_before_broadcast(const Op& op, Operands operands, const Type& type) {
  Shape shape = type.shape;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const auto repeats = [&](Value x) { return beneath_broadcast(x).dim(axis) == 1; };
    if (std::all_of(operands.begin(), operands.end(), repeats)) shape[axis] = 1;
  }
  if (shape == type.shape) return {};
  std::vector<Value> small;
  for (const Value x : operands) small.push_back(broadcast_to(beneath_broadcast(x), shape));
  return broadcast_to(operands[0].builder().add(op, small), type.shape);
}

Value simpler(const Map& op, Operands operands, const Type& type) {
  using enum ScalarOp;
  // A copy is there to give its operand a buffer of its own.
  if (op.op == kCopy) return {};
  const Value first = operands.front();
  const Value last = operands.back();
  if (op.op == kSelect) {
    if (const auto condition = uniform_value(first)) return operands[*condition != 0 ? 1 : 2];
    if (first.is(kNot)) return select(first.operand(0), last, operands[1]);
  }
  const bool zero_is_neutral = op.op == kAdd || op.op == kSubtract || op.op == kOr;
  if (zero_is_neutral || op.op == kMultiply || op.op == kDivide || op.op == kPower ||
      op.op == kAnd) {
    const double neutral = zero_is_neutral ? 0 : 1;
    const bool commutes = op.op != kSubtract && op.op != kDivide && op.op != kPower;
    if (uniform_value(last) == neutral) return first;
    if (commutes && uniform_value(first) == neutral) return last;
  }
  // Exporters write a mask that hides nothing as position >= 0.
  if (op.op == kLessEqual && uniform_value(first) == 0 && beneath_views(last).as<Iota>() != nullptr)
    return broadcast_to(first.builder().scalar(DType::kBool, 1), type.shape);
  if (op.op == kPower && uniform_value(last) == 2) return first * first;
  if (op.op == kPower && uniform_value(last) == 3) return first * (first * first);
  if (op.op == kPower && uniform_value(last) == 0.5) return map(kSqrt, first);
  return compute_before_broadcast(op, operands, type);
}

Value simpler(const Cast& op, Operands operands, const Type& type) {
  return operands[0].dtype() == op.dtype ? operands[0]
                                         : compute_before_broadcast(op, operands, type);
}

// For a run of constant bounds that is cut from a Concat along `axis`, its part of each piece.
// Chains of x[a:b] = y then come to one Concat.
std::vector<Value> parts_of(Value piece, int64_t axis) {
  constexpr size_t kMostPieces = 32;
  const auto* run = piece.as<Slice>();
  if (run == nullptr || run->axis != axis || run->step != 1) return {piece};
  const Value joined = piece.operand(0);
  if (joined.as<Concat>() == nullptr || joined.as<Concat>()->axis != axis ||
      joined.node().inputs.size() > kMostPieces ||
      !static_extents({{run->start, run->size, joined.dim(axis)}})) {
    return {piece};
  }
  std::vector<Value> parts;
  Dim start = run->start;
  for (size_t i = 0; i < joined.node().inputs.size(); ++i) {
    const Dim& size = joined.operand(i).dim(axis);
    if (!size.is_constant()) return {piece};
    const Dim first = max(start, 0);
    const Dim count = min(start + run->size, size) - first;
    if (count.constant() > 0) parts.push_back(slice(joined.operand(i), {axis, first, count}));
    start = start - size;
  }
  return parts;
}

Value simpler(const Concat& op, Operands operands, const Type& /*type*/) {
  std::vector<Value> pieces;
  for (const Value piece : operands)
    std::ranges::copy(parts_of(piece, op.axis), std::back_inserter(pieces));
  std::erase_if(pieces, [&](Value piece) { return piece.dim(op.axis) == 0; });
  if (pieces.size() <= 1) return pieces.empty() ? operands[0] : pieces[0];
  return std::ranges::equal(pieces, operands) ? Value() : operands[0].builder().add(op, pieces);
}

// One index that is known from shapes is a view.
Value simpler(const Gather& op, Operands operands, const Type& type) {
  const Value table = operands[0];
  if (!static_extents(operands[1].shape())) return gather_in_order(table, operands[1], op.axis);
  const std::optional<std::vector<Dim>> indices = dims_in(operands[1]);
  if (!indices || indices->size() != 1) return {};
  Dim index = indices->front();
  if (provably_at_most(index, -1)) {
    index = index + table.dim(op.axis);
  } else if (!provably_at_most(0, index)) {
    return {};
  }
  return reshape(slice(table, {op.axis, index, 1}), type.shape);
}

}  // namespace

Value simplify(const Op& op, Operands operands, const Type& type) {
  return std::visit([&](const auto& kind) { return simpler(kind, operands, type); }, op);
}

}  // namespace quench
