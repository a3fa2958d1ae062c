// Products in the shapes that runtimes handle well.
#include <algorithm>

#include "ir/compose.h"
#include "ir/windows.h"
#include "onnx/export/rewrites.h"

namespace quench::onnx {
namespace {

// Rows of (channel, tap) as rows of (tap, channel).
Value by_taps(Value weights, const Dim& channels) {
  if (const auto* op = weights.as<Dequantize>(); op != nullptr && op->blocks[0] == 0) {
    return weights.builder().add(
        *op, {by_taps(weights.operand(0), channels), weights.operand(1), weights.operand(2)});
  }
  const Shape shape = {channels, floor_div(weights.dim(0), channels), weights.dim(1)};
  return reshape(transpose(reshape(weights, shape), {1, 0, 2}), weights.shape());
}

// What the Windows among the views of `rows` slide over, if they take the spatial axes in turn.
Value beneath_windows(Value rows, Sliding& sliding) {
  Value x;
  for (Value view = rows; is_view(view.node().op); view = view.operand(0)) {
    const auto* window = view.as<Window>();
    if (window == nullptr) continue;
    if (!static_extents({{window->stride, window->dilation}}) ||
        window->axis != std::ssize(sliding.kernel) + 1) {
      return {};
    }
    sliding.kernel.push_back(window->size);
    sliding.strides.push_back(window->stride.constant());
    sliding.dilations.push_back(window->dilation.constant());
    sliding.pads.insert(sliding.pads.end(), 2, 0);
    x = view.operand(0);
  }
  return x;
}

// Undoes expose_products, for a product whose rows are windows.
Value restored_conv(const MatMul& op, Value rows, Value weights) {
  std::vector<Value> scalings;
  for (; is_any<Quantize, Dequantize>(rows.node().op); rows = rows.operand(0)) {
    if (rows.rank() == 0 || product(rows.operand(1).shape()) != rows.operand(1).dim(0)) return {};
    scalings.push_back(rows);
  }
  Conv conv = {{}, 1, op.summing};
  Value x = beneath_windows(rows, conv.sliding);
  if (!x || x.rank() != rows.rank() || std::ssize(conv.sliding.kernel) != x.rank() - 2 ||
      weights.rank() != 2 || size_of(x.dtype()) > sizeof(float) || x.dtype() == DType::kI32) {
    return {};
  }
  Builder& b = x.builder();
  const Value windows = windows_of(x, conv.sliding, b.scalar(x.dtype(), 0));
  Shape shape(windows.shape().begin(), windows.shape().end() - 1);
  shape.back() = shape.back() * x.dim(-1);
  if (shape != rows.shape()) return {};
  if (reshape(windows, shape) != rows) {
    if (reshape(swap_last_axes(windows), shape) != rows) return {};
    weights = by_taps(weights, x.dim(-1));
  }
  for (auto scaling = scalings.rbegin(); scaling != scalings.rend(); ++scaling)
    x = b.add(scaling->node().op, {x, scaling->operand(1), scaling->operand(2)});
  return b.add(conv, {x, weights});
}

// Rows with scales of their own go into the product as one matrix, straight from their Dequantize.
// ONNX Runtime would round anything else a second time.
Value product_of_scaled_rows(const MatMul& op, Value x, Value weights) {
  const Value rows = x.as<Reshape>() != nullptr ? x.operand(0) : x;
  const auto* scaling = rows.as<Dequantize>();
  if (scaling == nullptr || weights.rank() != 2 || product(rows.operand(1).shape()) == 1 ||
      scaling->blocks.back() != 0 || std::ranges::max(scaling->blocks) > 1 ||
      rows.dim(-1) != x.dim(-1)) {
    return {};
  }
  Shape shape = rows.shape();
  shape.back() = 1;
  const Dim count = product(shape);
  const auto per_row = [&](Value given) { return reshape(broadcast_to(given, shape), {count, 1}); };
  Builder& b = x.builder();
  const Value matrix =
      b.add(Dequantize{{1, 0}}, {reshape(rows.operand(0), {count, x.dim(-1)}),
                                 per_row(rows.operand(1)), per_row(rows.operand(2))});
  shape = x.shape();
  shape.back() = weights.dim(1);
  return reshape(b.add(op, {matrix, weights}), shape);
}

}  // namespace

Value spelled_product(const MatMul& op, Value x, Value weights) {
  const Value conv = restored_conv(op, x, weights);
  return conv ? conv : product_of_scaled_rows(op, x, weights);
}

}  // namespace quench::onnx
