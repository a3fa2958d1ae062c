#include "passes/expose_products.h"

#include <algorithm>

#include "ir/access.h"
#include "ir/compose.h"
#include "ir/decompose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "ir/windows.h"
#include "passes/quantized/quantized_weights.h"

namespace quench {
namespace {

// w x  ->  (x' w')'
Value with_weights_on_the_right(Value left, Value x) {
  const Value weights = beneath_broadcast(left);
  const bool is_one_matrix = product(weights.shape()) == left.dim(-2) * left.dim(-1);
  if (!is_weights(beneath_views(weights)) || !is_one_matrix || left.dtype() != x.dtype() ||
      left.rank() != x.rank() || is_weights(beneath_views(x))) {
    return {};
  }
  const Value matrix = reshape(weights, {left.dim(-2), left.dim(-1)});
  return swap_last_axes(matmul(swap_last_axes(x), swap_last_axes(matrix)));
}

// Whether the windows lie side by side or further apart, so that gathering them repeats nothing.
bool has_separate_windows(const Sliding& sliding) {
  for (size_t i = 0; i < sliding.kernel.size(); ++i) {
    const Dim reach = (sliding.kernel[i] - 1) * sliding.dilations[i] + 1;
    if (!provably_at_most(reach, sliding.strides[i])) return false;
  }
  return std::ranges::all_of(sliding.pads, [](const Dim& pad) { return pad == 0; });
}

// A row for each window. From an image that comes in planes, they are gathered plane by plane.
Value product_over_windows(const Conv& op, Value x, Value weights) {
  Value windows = windows_of(x, op.sliding, x.builder().scalar(x.dtype(), 0));
  const std::optional<Access> access = access_of(x.builder().graph(), x.id());
  if (access && access->strides.back() != 1) {
    const Value by_tap = reshape(weights, {windows.dim(-2), windows.dim(-1), weights.dim(1)});
    weights = reshape(transpose(by_tap, {1, 0, 2}), weights.shape());
    // With the taps' axes apart, this is a view.
    Shape apart(windows.shape().begin(), windows.shape().end() - 2);
    apart.insert(apart.end(), op.sliding.kernel.begin(), op.sliding.kernel.end());
    apart.push_back(x.dim(-1));
    windows = reshape(move_axis(reshape(windows, apart), std::ssize(apart) - 1, x.rank() - 1),
                      windows.shape());
  }
  Shape rows(windows.shape().begin(), windows.shape().end() - 1);
  rows.back() = weights.dim(0);
  return x.builder().add(MatMul{.summing = op.summing}, {reshape(windows, rows), weights});
}

// Groups of one input and a few outputs: with each input repeated, the convolution is depthwise.
Value as_depthwise(const Conv& op, Value x, Value weights) {
  constexpr int64_t kMostRepeats = 3;
  const Dim repeats = floor_div(weights.dim(1), op.groups);
  if (op.groups == 1 || x.dim(-1) != op.groups || !provably_at_most(2, repeats) ||
      !repeats.is_constant() || repeats.constant() > kMostRepeats) {
    return {};
  }
  Builder& b = x.builder();
  const Value sources = b.add(Iota{weights.dim(1)}) / size_value(b, repeats);
  return b.add(Conv{op.sliding, weights.dim(1).constant(), op.summing},
               {gather(x, sources, x.rank() - 1), weights});
}

// Kernels are for f32 and u8, with up to three spatial axes.
bool has_no_kernel(Value x) {
  return (x.dtype() != DType::kF32 && x.dtype() != DType::kU8) || x.rank() > 5;
}

Value exposed_pool(const Pool& op, Value x) {
  if (x.dtype() == DType::kI8 && x.rank() <= 5)
    return cast(x.builder().add(op, {cast(x, DType::kF32)}), x.dtype());
  return has_no_kernel(x) ? decompose(op, {{x}}) : Value();
}

Value exposed_conv(const Conv& op, std::span<const Value> operands) {
  if (op.groups == 1 && has_separate_windows(op.sliding))
    return product_over_windows(op, operands[0], operands[1]);
  const bool is_integer_kernel =
      operands[1].dtype() == DType::kI8 && plain_constant(operands[1]) != nullptr;
  if (has_no_kernel(operands[0]) || (operands[0].dtype() == DType::kU8 && !is_integer_kernel))
    return decompose(op, operands);
  return as_depthwise(op, operands[0], operands[1]);
}

}  // namespace

Graph expose_products(const Graph& graph) {
  return rebuild(graph, [](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
    if (const auto* conv = node.as<Conv>()) return exposed_conv(*conv, operands);
    if (const auto* pool = node.as<Pool>()) return exposed_pool(*pool, operands[0]);
    if (is_any<Softmax, LayerNorm, Gelu>(node.op) && operands[0].dtype() == DType::kF64)
      return decompose(node.op, operands);
    if (node.as<MatMul>() != nullptr) return with_weights_on_the_right(operands[0], operands[1]);
    return Value();
  });
}

}  // namespace quench
