#include "onnx/export/rewrites.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/compose.h"
#include "ir/decompose.h"
#include "ir/infer.h"
#include "ir/rebuild.h"
#include "ir/regions.h"
#include "ir/row_scale_formula.h"
#include "onnx/export/layers.h"
#include "onnx/operators/sliding.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;
using Operands = std::span<const Value>;

Value spelled(const MatMul& op, Operands operands) {
  return spelled_product(op, operands[0], operands[1]);
}

// MatMulNBits has groups that are powers of two, up to a limit.
Value spelled(const GroupedMatMul& op, Operands operands) {
  constexpr int64_t kLargestGroup = 256;
  const bool fits =
      std::has_single_bit(static_cast<uint64_t>(op.group)) && op.group <= kLargestGroup;
  return fits ? Value() : decompose(op, operands);
}

// Pads are attributes, and so must be constant.
Value spelled(Conv op, Operands operands) {
  if (static_extents(op.sliding.pads)) return {};
  Builder& b = operands[0].builder();
  const DType dtype = operands[0].dtype();
  const double fill = dtype == DType::kU8 ? static_cast<double>(op.summing.zero_point) : 0;
  const Value x = with_padding_inside(operands[0], op.sliding, b.scalar(dtype, fill));
  return b.add(op, {x, operands[1]});
}

// ONNX Runtime also refuses a pad as large as the kernel.
Value spelled(Pool op, Operands operands) {
  if (is_global(op, operands[0].shape())) return {};
  if (!static_extents(op.sliding.kernel)) return decompose(op, operands);
  bool fits = static_extents(op.sliding.pads).has_value();
  for (size_t i = 0; i < op.sliding.pads.size(); ++i)
    fits = fits && provably_at_most(op.sliding.pads[i] + 1,
                                    op.sliding.kernel[i % op.sliding.kernel.size()]);
  if (fits) return {};
  Builder& b = operands[0].builder();
  const Value fill = b.scalar(operands[0].dtype(), op.op == kMax ? -INFINITY : 0);
  const Value x = with_padding_inside(operands[0], op.sliding, fill);
  return b.add(op, {x});
}

// One lookup for each tap, which leaves the other axes where they are.
Value spelled(const Resample& op, Operands operands) {
  constexpr int64_t kMostTaps = 4;
  const Value x = operands[0];
  Builder& b = x.builder();
  const Dim& taps = operands[1].dim(1);
  if (!taps.is_constant() || taps == 0 || taps.constant() > kMostTaps)
    return decompose(op, operands);
  const Value indices =
      map(kMin, map(kMax, operands[1], size_value(b, 0)), size_value(b, x.dim(op.axis) - 1));
  Shape along(x.rank(), 1);
  along[op.axis] = indices.dim(0);
  Value sum = b.scalar(x.dtype(), 0);
  for (int64_t t = 0; t < taps.constant(); ++t) {
    const auto column = [&](Value matrix) { return slice(matrix, {1, t, 1}); };
    sum =
        sum + gather(x, flattened(column(indices)), op.axis) * reshape(column(operands[2]), along);
  }
  return sum;
}

// With a head of keys and of values for each of the queries, as exporters write it.
Value spelled(const Attention& op, Operands operands) {
  std::vector<Value> repeated(operands.begin(), operands.end());
  const Dim& heads = operands[0].dim(1);
  for (Value& x : std::span(repeated).subspan(1, 2)) {
    if (x.dim(1) == heads) continue;
    Shape shape = {x.dim(0), x.dim(1), 1, x.dim(2), x.dim(3)};
    const Value single = reshape(x, shape);
    shape[2] = floor_div(heads, x.dim(1));
    x = reshape(broadcast_to(single, shape), {x.dim(0), heads, x.dim(2), x.dim(3)});
  }
  return decompose(op, repeated);
}

Value spelled(const RowScale& op, Operands operands) {
  Shape shape = operands[0].shape();
  const Dim columns = std::exchange(shape.back(), 1);
  return reshape(row_scale_formula(op, reshape(operands[0], {product(shape), columns})), shape);
}

// ONNX has one scale, or one for each index along an axis, or for each block along one axis.
template <class Kind>
Value spelled_scaled(const Kind& op, Operands operands) {
  const Value x = operands[0];
  const DType dtype = operands[2].dtype();
  if (operands[1].dtype() != DType::kF32 || size_of(dtype) > 2) return decompose(op, operands);
  const auto varying = x.rank() - std::ranges::count(op.blocks, 0);
  const auto blocked = varying - std::ranges::count(op.blocks, 1);
  if (blocked > 0) return blocked == 1 && varying == x.rank() ? Value() : decompose(op, operands);
  if (varying <= 1) return {};
  // Scales along the first axes are those of the rows of a matrix.
  if (!std::ranges::is_sorted(op.blocks, std::greater())) return decompose(op, operands);
  const Dim rows = product(operands[1].shape());
  const Value matrix = reshape(x, {rows, product(std::span(x.shape()).subspan(varying))});
  const Value result = x.builder().add(
      Kind{{1, 0}}, {matrix, reshape(operands[1], {rows, 1}), reshape(operands[2], {rows, 1})});
  return reshape(result, x.shape());
}

Value spelled(const Quantize& op, Operands operands) { return spelled_scaled(op, operands); }
Value spelled(const Dequantize& op, Operands operands) { return spelled_scaled(op, operands); }
Value spelled(const RaggedAttention& op, Operands operands) {
  const Value masked = decompose(op, operands);
  std::vector<Value> dense;
  for (const ValueId input : masked.node().inputs) dense.emplace_back(masked.builder(), input);
  return spelled(op.attention, dense);
}

Value spelled(const Gelu& op, Operands operands) { return decompose(op, operands); }
Value spelled(const Map& op, Operands operands) { return spelled_map(op.op, operands); }
Value spelled(const Host& op, Operands operands) { return spelled_routine(op, operands); }

template <class Kind>
Value spelled(const Kind& /*op*/, Operands /*operands*/) {
  return {};
}

Value looked_up_windows(const Window& op, Value x) {
  Builder& b = x.builder();
  const Dim count = window_count(x.dim(op.axis), op);
  Shape shape = x.shape();
  shape[op.axis] = op.size;
  shape.insert(shape.begin() + op.axis, count);
  if (op.size == 1 && provably_at_most(1, op.stride))
    return reshape(slice(x, {op.axis, 0, count, op.stride}), shape);
  if (op.size == op.stride && op.dilation == 1)
    return reshape(slice(x, {op.axis, 0, count * op.size}), shape);
  const Value starts = reshape(b.add(Iota{count}), {count, 1}) * size_value(b, op.stride);
  return gather(x, starts + b.add(Iota{op.size}) * size_value(b, op.dilation), op.axis);
}

// ONNX has no windows, and the end of a slice that runs backwards is ambiguous.
Value spelled_view(Builder& b, const Node& node, Operands operands) {
  if (const auto* window = node.as<Window>()) return looked_up_windows(*window, operands[0]);
  const auto* run = node.as<Slice>();
  if (run == nullptr || provably_at_most(1, run->step)) return {};
  return gather(operands[0],
                b.add(Iota{run->size}) * size_value(b, run->step) + size_value(b, run->start),
                run->axis);
}

}  // namespace

Graph within_onnx(const Graph& graph) {
  const Graph with_views = rebuild(graph, [](Builder& b, const Node& node, Operands operands) {
    if (const auto* constant = node.as<Const>()) return b.constant(constant->plain());
    return std::visit([&](const auto& op) { return spelled(op, operands); }, node.op);
  });
  return with_bodies(rebuild(with_views, spelled_view), within_onnx);
}

}  // namespace quench::onnx
