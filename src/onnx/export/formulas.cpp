// Scalar ops and routines that ONNX lacks, in those that it has.
#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/routines_layers.h"
#include "onnx/export/rewrites.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;
using Operands = std::span<const Value>;

// Dividing by u - 1 in place of x makes up for the rounding of u.
Value log_of_one_plus(Value x) {
  const Value u = x + 1;
  const Value one = filled(x, 1);
  const Value near_zero = select(map(kEqual, u, one), x, map(kLog, u) * x / (u - one));
  return select(map(kLess, x, one), near_zero, map(kLog, u));
}

// ONNX shifts only unsigned integers. A negative one is the complement of one that is not.
Value shifted(ScalarOp op, Value x, Value count) {
  const DType dtype = x.dtype();
  const Value wide = cast(x, DType::kI64);
  const Value steps = cast(cast(count, DType::kI64), DType::kU64);
  const bool keeps_sign = op == kShiftRight && dtype != DType::kU64;
  const Value sign = keeps_sign ? map(kNegate, cast(map(kLess, wide, filled(wide, 0)), DType::kI64))
                                : filled(wide, 0);
  const Value bits = map(op, cast(map(kBitXor, wide, sign), DType::kU64), steps);
  return cast(map(kBitXor, cast(bits, DType::kI64), sign), dtype);
}

// Runtimes fail where an integer is divided by zero. Here that gives zero.
Value guarded_division(ScalarOp op, Value x, Value divisor) {
  if (is_float(x.dtype()) || uniform_value(divisor).value_or(0) != 0) return {};
  const Value is_zero = map(kEqual, divisor, filled(x, 0));
  return select(is_zero, filled(x, 0), map(op, x, select(is_zero, filled(x, 1), divisor)));
}

// Named axes sort by their place in the list, and the others after them.
Value axis_order(Value axes, const Dim& rank) {
  Builder& b = axes.builder();
  const Value each = b.add(Iota{rank});
  const Value named = select(map(kLess, axes, filled(axes, 0)), axes + size_value(b, rank), axes);
  const Value keys = b.add(Host{"scatter", {static_cast<int>(kCopy)}},
                           {each + size_value(b, rank), named, b.add(Iota{axes.dim(0)})});
  const Host sorting = {"top_k", {rank, 0}};
  const Value order = b.add(sorting, {keys});
  return concat({{order, b.add(sorting, {order})}}, 0);
}

Value group_moments(Value x) {
  const Shape shape = {x.dim(0), 1, x.dim(2), x.dim(3)};
  const auto mean_of = [&](Value y) {
    return along_axes(along_axes(y, {1}, Reduce{kAdd}), {3}, Reduce{kAdd}) /
           size_value(x.builder(), max(x.dim(1) * x.dim(3), 1), x.dtype());
  };
  const auto by_channel = [&](Value y) {
    return reshape(broadcast_to(y, shape), {1, x.dim(0), x.dim(2) * x.dim(3)});
  };
  const Value mean = mean_of(x);
  return concat({{by_channel(mean), by_channel(mean_of((x - mean) * (x - mean)))}}, 0);
}

// What falls outside is added to one more row, which is then dropped.
Value overlap_add(const Host& op, Value x) {
  Builder& b = x.builder();
  const Dim& size = op.integers[0];
  const auto spaced = [&](int64_t axis, const Dim& step) {
    return b.add(Iota{x.dim(axis)}) * size_value(b, step);
  };
  const Value places = reshape(spaced(1, op.integers[2]), {x.dim(1), 1}) +
                       spaced(3, op.integers[1]) - size_value(b, op.integers[3]);
  const Value rows = select(map(kLess, places, filled(places, 0)), size_value(b, size),
                            map(kMin, places, size_value(b, size)));
  const Value zeros =
      broadcast_to(b.scalar(x.dtype(), 0), {size + 1, x.dim(0), x.dim(2), x.dim(4)});
  const Value sums = b.add(Host{"scatter", {static_cast<int>(kAdd)}},
                           {zeros, rows, transpose(x, {1, 3, 0, 2, 4})});
  return move_axis(slice(sums, {0, 0, size}), 0, 2);
}

// GridSample takes no points in pixels.
Value sample_between_edges(Host op, Value images, Value points) {
  if (op.integers[2] != static_cast<int64_t>(Coordinates::kPixels)) return {};
  op.integers[2] = static_cast<int64_t>(Coordinates::kBetweenEdges);
  Builder& b = images.builder();
  const Value sizes = sizes_value(b, {images.shape().rbegin() + 1, images.shape().rend() - 1});
  return b.add(op, {images, (points * 2 + 1) / cast(sizes, points.dtype()) + -1});
}

}  // namespace

Value spelled_map(ScalarOp op, Operands operands) {
  const Value x = operands[0];
  if (op == kCopy) return x;
  // Unlike exp(x) - 1, this loses nothing near zero.
  if (op == kExpm1) return map(kTanh, x * 0.5) * (map(kExp, x) + 1);
  if (op == kLog1p) return log_of_one_plus(x);
  if (op == kShiftLeft || op == kShiftRight) return shifted(op, x, operands[1]);
  if (op == kDivide || op == kRemainder) return guarded_division(op, x, operands[1]);
  if (op == kPrelu && x.dtype() != DType::kF32)
    return select(map(kLess, x, filled(x, 0)), x * operands[1], x);
  return {};
}

Value spelled_routine(const Host& op, Operands operands) {
  if (op.routine == "within") return operands[0];
  if (op.routine == "axis_order") return axis_order(operands[0], op.integers[0]);
  if (op.routine == "group_moments") return group_moments(operands[0]);
  if (op.routine == "overlap_add") return overlap_add(op, operands[0]);
  if (op.routine == "sample") return sample_between_edges(op, operands[0], operands[1]);
  return {};
}

}  // namespace quench::onnx
