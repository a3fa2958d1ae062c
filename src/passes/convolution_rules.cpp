#include "passes/convolution_rules.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

using enum ScalarOp;

// `x` without the zeros that a Concat has put around it along a spatial axis. They go to `pads`.
Value unpadded(Value x, std::vector<Dim>& pads) {
  const auto* transposition = x.as<Transpose>();
  const Value joined = transposition != nullptr ? x.operand(0) : x;
  if (joined.as<Concat>() == nullptr) return {};
  const int64_t joined_axis = joined.as<Concat>()->axis;
  int64_t axis = joined_axis;
  if (transposition != nullptr) {
    const Extents& order = transposition->permutation;
    axis = std::ranges::find(order, joined_axis) - order.begin();
  }
  if (axis == 0 || axis == x.rank() - 1) return {};
  Value inner;
  Dim margins[2];
  for (size_t i = 0; i < joined.node().inputs.size(); ++i) {
    const Value piece = joined.operand(i);
    if (uniform_value(piece) == 0) {
      margins[inner ? 1 : 0] = margins[inner ? 1 : 0] + piece.dim(joined_axis);
    } else if (std::exchange(inner, piece)) {
      return {};
    }
  }
  if (!inner) return {};
  for (int64_t side = 0; side < 2; ++side) {
    Dim& pad = pads[axis - 1 + side * (x.rank() - 2)];
    pad = pad + margins[side];
  }
  return transposition != nullptr ? transpose(inner, transposition->permutation) : inner;
}

bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(to_doubles(tensor), [](double x) { return std::isfinite(x); });
}

}  // namespace

Rewrite fold_padding(const Match& m) {
  Op op = m.root.node().op;
  auto* conv = std::get_if<Conv>(&op);
  auto* pool = std::get_if<Pool>(&op);
  if (conv == nullptr && pool == nullptr) return {};
  std::vector<Dim>& pads = (conv != nullptr ? conv->sliding : pool->sliding).pads;
  Value x = m.root.operand(0);
  while (const Value inner = unpadded(x, pads)) x = inner;
  if (x == m.root.operand(0)) return {};
  if (conv != nullptr) return x.builder().add(op, {x, m.root.operand(1)});
  if (pool->op != kAdd) return declined("a maximum ignores its padding, but not zeros");
  return x.builder().add(op, {x});
}

Rewrite fold_scale_into_conv(const Match& m) {
  for (const auto& [scaled, factor] : either_order(m.root, kMultiply)) {
    const std::optional<Tensor> scale = constant_per_column(factor);
    if (!scale) continue;
    Value conv = scaled;
    std::optional<Tensor> bias;
    for (const auto& [sums, addend] : either_order(scaled, kAdd)) {
      if (sums.as<Conv>() == nullptr || !constant_per_column(addend)) continue;
      conv = sums;
      bias = constant_per_column(addend);
    }
    if (conv.as<Conv>() == nullptr || plain_constant(conv.operand(1)) == nullptr) continue;
    if (conv.operand(1).dtype() != conv.dtype()) return declined("the weights are quantized");
    if (!m.has_one_user(conv) || !m.has_one_user(scaled))
      return declined("the unscaled result is also used");
    if (!is_finite(*scale)) return declined("the scale is not finite");
    Builder& b = conv.builder();
    b.set_sources(conv.node().sources);
    m.absorb(m.root);
    const Value s = b.constant(*scale);
    const Value result = b.add(conv.node().op, {conv.operand(0), conv.operand(1) * s});
    return bias ? result + b.constant(*bias) * s : result;
  }
  return {};
}

}  // namespace quench
