#include "ir/decompose.h"

#include <numbers>

#include "base/checked.h"
#include "base/dtype.h"
#include "ir/chain_bounds.h"
#include "ir/compose.h"
#include "ir/windows.h"

namespace quench {
namespace {

using enum ScalarOp;
using Operands = std::span<const Value>;

template <class Primitive>
Value definition(const Primitive& /*op*/, Operands /*operands*/) {
  return {};
}

// A scale or zero point, repeated for each element of its block.
Value per_element(Value parameter, const Extents& blocks, const Shape& shape) {
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    if (blocks[axis] <= 1) continue;
    Builder& b = parameter.builder();
    parameter = gather(parameter, b.add(Iota{shape[axis]}) / size_value(b, blocks[axis]), axis);
  }
  return broadcast_to(parameter, shape);
}

Value definition(const Quantize& op, Operands operands) {
  const Value x = operands[0];
  const Value steps = x / per_element(operands[1], op.blocks, x.shape());
  const DType dtype = operands[2].dtype();
  // The casts saturate.
  if (is_float(dtype)) return cast(steps, dtype);
  return cast(map(kRound, steps) + per_element(cast(operands[2], x.dtype()), op.blocks, x.shape()),
              dtype);
}

Value definition(const Dequantize& op, Operands operands) {
  const Value q = cast(operands[0], operands[1].dtype());
  return (q - per_element(cast(operands[2], q.dtype()), op.blocks, q.shape())) *
         per_element(operands[1], op.blocks, q.shape());
}

Value definition(const RowScale& op, Operands operands) {
  // In double, where no square overflows.
  const Value x = cast(operands[0], DType::kF64);
  Value scale = row_reduce(kMax, map(kAbs, x)) / op.limit;
  if (op.chain_bounded) {
    const int last = x.rank() - 1;
    const Dim spans = floor_div(x.dim(last) + (kChainSpan - 1), kChainSpan);
    Shape shape(x.shape().begin(), x.shape().end() - 1);
    shape.insert(shape.end(), {spans, kChainSpan / 4, 2, 2});
    const Value squares = reshape(pad(x * x, last, 0, spans * kChainSpan - x.dim(last)), shape);
    const Value sums = along_axes(squares, {last + 1, last + 3}, Reduce{kAdd});
    const Value norm = map(kSqrt, along_axes(sums, {last, last + 2}, Reduce{kMax}));
    scale = map(kMax, scale, reshape(norm, scale.shape()) / (kChainNormLimit - kChainRoundingRoom));
  }
  // Zero times the sum is NaN for a row that is not finite.
  const Value floor = row_reduce(kAdd, x) * 0 + RowScale::kSmallest;
  return cast(map(kMax, scale, floor), DType::kF32);
}

Value definition(const GroupedMatMul& op, Operands operands) {
  const Value wide = cast(operands[0], DType::kF32);
  const Value x = op.rounds ? rounded_by_blocks(wide) : wide;
  return matmul(x, x.builder().add(Dequantize{{op.group, 1}},
                                   {operands[1], cast(operands[2], DType::kF32), operands[3]}));
}

// In each group, each output position is a row of (tap, channel).
Value definition(const Conv& op, Operands operands) {
  const Value x = operands[0];
  const Value weights = operands[1];
  const bool has_zero_point = x.dtype() == DType::kU8 && weights.dtype() == DType::kI8;
  const double padding = has_zero_point ? static_cast<double>(op.summing.zero_point) : 0;
  const Value windows = windows_of(x, op.sliding, x.builder().scalar(x.dtype(), padding));
  Shape shape(windows.shape().begin(), windows.shape().end() - 2);
  const Dim rows = product(shape);
  const Dim& depth = weights.dim(0);
  shape.push_back(weights.dim(1));
  const Value by_group = transpose(
      reshape(windows, {rows, windows.dim(-2), op.groups, floor_div(windows.dim(-1), op.groups)}),
      {2, 0, 1, 3});
  const Value matrices = reshape(weights, {depth, op.groups, floor_div(shape.back(), op.groups)});
  const Value sums =
      x.builder().add(MatMul{.summing = op.summing},
                      {reshape(by_group, {op.groups, rows, depth}), move_axis(matrices, 1, 0)});
  return reshape(move_axis(sums, 0, 1), shape);
}

Value definition(const Pool& op, Operands operands) {
  const Value x = operands[0];
  const Value windows =
      windows_of(x, op.sliding, x.builder().scalar(x.dtype(), op.op == kMax ? -INFINITY : 0));
  Shape shape = windows.shape();
  shape.erase(shape.end() - 2);
  return reshape(row_reduce(op.op, swap_last_axes(windows)), shape);
}

Value definition(const Resample& op, Operands operands) {
  const Value x = operands[0];
  Builder& b = x.builder();
  const Value indices =
      map(kMin, map(kMax, operands[1], size_value(b, 0)), size_value(b, x.dim(op.axis) - 1));
  const int last = x.rank() - 1;
  const Value moved = move_axis(x, op.axis, last);
  Shape shape = moved.shape();
  shape.back() = indices.dim(0);
  const Value sums = row_reduce(kAdd, gather(moved, indices, last) * operands[2]);
  return move_axis(reshape(sums, shape), last, op.axis);
}

Value definition(const Softmax& /*op*/, Operands operands) {
  const Value weights = map(kExp, operands[0] - row_reduce(kMax, operands[0]));
  return weights / row_reduce(kAdd, weights);
}

Value definition(const LayerNorm& op, Operands operands) {
  const DType dtype = operands[0].dtype();
  const Value x = is_half(dtype) ? cast(operands[0], DType::kF32) : operands[0];
  const Value centred = x - row_mean(x);
  return cast(centred / map(kSqrt, row_mean(centred * centred) + op.epsilon), dtype);
}

Value definition(const Gelu& op, Operands operands) {
  const Value x = operands[0];
  const Value curve = op.tanh_form
                          ? map(kTanh, (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi))
                          : map(kErf, x / std::numbers::sqrt2);
  return x * 0.5 * (curve + 1);
}

Value definition(const Attention& op, Operands operands) {
  if (const DType dtype = operands[0].dtype(); is_narrow_float(operands[1].dtype())) {
    std::vector<Value> wide;
    for (const Value operand : operands) wide.push_back(cast(operand, DType::kF32));
    return cast(definition(op, wide), dtype);
  }
  // The query heads that share a head of `shared` are one tall matrix.
  const auto product = [](Value x, Value shared) {
    const Dim rows = floor_div(x.dim(1), shared.dim(1)) * x.dim(2);
    return reshape(matmul(reshape(x, {x.dim(0), shared.dim(1), rows, x.dim(3)}), shared),
                   {x.dim(0), x.dim(1), x.dim(2), shared.dim(3)});
  };
  Value scores = product(operands[0], swap_last_axes(operands[1])) * op.scale;
  if (op.softcap != 0) scores = map(kTanh, scores / op.softcap) * op.softcap;
  for (const Value& mask : operands.subspan(3)) {
    const bool replaces = op.mask_replaces && &mask == &operands.back();
    scores = replaces ? select(map(kEqual, mask, filled(mask, 0)), scores, mask) : scores + mask;
  }
  Value weights = scores.builder().add(Softmax{}, {scores});
  if (op.nan_to_zero) weights = select(map(kIsNan, weights), filled(weights, 0), weights);
  return transpose(product(weights, operands[2]), {0, 2, 1, 3});
}

// All tokens as one sequence, with a mask that keeps the sequences apart.
Value definition(const RaggedAttention& op, Operands operands) {
  Builder& b = operands[0].builder();
  const Dim heads = operands[0].dim(1);
  const Dim tokens = operands[0].dim(2);
  const Value key = b.add(Iota{tokens});
  const Value query = reshape(key, {tokens, 1});
  const Value sequence =
      row_reduce(kAdd, cast(map(kLessEqual, operands[3], query), DType::kI64)) + -1;
  Value visible = map(kEqual, sequence, flattened(sequence));
  if (op.causal) visible = map(kAnd, visible, map(kLessEqual, key, query));
  std::vector<Value> masks;
  for (size_t i = op.kFirstMask; i < operands.size(); ++i) {
    const Value side = size_value(b, operands[i].dim(2));
    const Value head = sequence * size_value(b, heads) + reshape(b.add(Iota{heads}), {heads, 1, 1});
    const Value row = head * side + reshape(operands[4], {tokens, 1});
    masks.push_back(gather(flattened(operands[i]), row * side + operands[4], 0));
  }
  if (masks.empty()) masks.push_back(b.scalar(operands[0].dtype(), 0));
  masks.back() = select(visible, masks.back(), b.scalar(masks.back().dtype(), -INFINITY));
  std::vector<Value> dense(operands.begin(), operands.begin() + 3);
  for (const Value mask : masks) dense.push_back(broadcast_to(mask, {1, heads, tokens, tokens}));
  return b.add(op.attention, dense);
}

}  // namespace

Value decompose(const Op& op, Operands operands) {
  return std::visit([&](const auto& kind) { return definition(kind, operands); }, op);
}

}  // namespace quench
