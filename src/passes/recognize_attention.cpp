#include <algorithm>
#include <cmath>

#include "ir/compose.h"
#include "ir/match.h"
#include "passes/recognize.h"

namespace quench {
namespace {

using enum ScalarOp;

// No spelling has more ops than this between the scores' product and their softmax.
constexpr int kMostSteps = 8;

struct Scaled {
  Value value;
  double factor = 1;
};

// x and c, if `value` is x * c or x / (1 / c).
std::optional<Scaled> as_scaled(Value value) {
  std::optional<Scaled> scaled;
  for (const auto& [x, factor] : either_order(value, kMultiply)) {
    if (const auto number = uniform_value(factor)) scaled = {x, *number};
  }
  if (value.is(kDivide)) {
    if (const auto number = uniform_value(value.operand(1)))
      scaled = {value.operand(0), 1 / *number};
  }
  return scaled && std::isnormal(static_cast<float>(scaled->factor)) ? scaled : std::nullopt;
}

// The same views of the unscaled value.
Scaled without_scale(Value value) {
  if (const std::optional<Scaled> scaled = as_scaled(value)) return *scaled;
  if (!is_view(value.node().op) || !as_scaled(beneath_views(value))) return {value};
  const Scaled inner = without_scale(value.operand(0));
  return {value.builder().add(value.node().op, {inner.value}), inner.factor};
}

// A Reshape that only regroups the axes ahead of the last two.
bool regroups_heads(Value value) {
  if (value.as<Reshape>() == nullptr) return false;
  const Value x = value.operand(0);
  return value.rank() >= 2 && x.rank() >= 2 && x.dim(-1) == value.dim(-1) &&
         x.dim(-2) == value.dim(-2);
}

// softmax(scores) = softmax(scale * product + sum of masks), or with `replacement` where it is not
// 0.
struct Scores {
  Value product;
  double scale = 1;
  std::vector<Scaled> masks = {};
  Value replacement = {};
  // [B, H, M, N], if the scores have that form at some point.
  Shape by_head = {};
};

std::optional<Scores> trace_scores(Value value, Scores found, int steps) {
  if (found.by_head.empty() && value.rank() == 4) found.by_head = value.shape();
  if (value.as<MatMul>() != nullptr) {
    found.product = value;
    return found;
  }
  if (steps == 0) return std::nullopt;
  if (regroups_heads(value)) return trace_scores(value.operand(0), found, steps - 1);
  if (const std::optional<Scaled> scaled = as_scaled(value)) {
    found.scale *= scaled->factor;
    return trace_scores(scaled->value, found, steps - 1);
  }
  if (found.replacement) return std::nullopt;
  for (const auto& [scores, mask] : either_order(value, kAdd)) {
    Scores masked = found;
    masked.masks.push_back({mask, found.scale});
    if (auto traced = trace_scores(scores, masked, steps - 1)) return traced;
  }
  if (!value.is(kSelect) || !found.masks.empty()) return std::nullopt;
  const bool fills_where_true = uniform_value(value.operand(1)).has_value();
  const std::optional<double> fill = uniform_value(value.operand(fills_where_true ? 1 : 2));
  if (!fill || static_cast<float>(*fill * found.scale) == 0) return std::nullopt;
  const Value masked = filled(value, *fill * found.scale);
  const Value kept = filled(value, 0);
  found.replacement =
      select(value.operand(0), fills_where_true ? masked : kept, fills_where_true ? kept : masked);
  return trace_scores(value.operand(fills_where_true ? 2 : 1), found, steps - 1);
}

// x, if `value` is select(is_nan(x), 0, x).
Value under_nan_guard(Value value) {
  const bool guards = value.is(kSelect) && value.operand(0).is(kIsNan) &&
                      value.operand(0).operand(0) == value.operand(2) &&
                      uniform_value(value.operand(1)) == 0;
  return guards ? value.operand(2) : Value();
}

// The sizes B and H. Where batch and heads were joined for the products, the queries show how.
Shape batch_and_heads(const Scores& scores, Value q) {
  if (!scores.by_head.empty()) return {scores.by_head[0], scores.by_head[1]};
  if (regroups_heads(q) && q.operand(0).rank() == 4)
    return {q.operand(0).dim(0), q.operand(0).dim(1)};
  return {product(std::span(q.shape()).first(q.rank() - 2)), 1};
}

}  // namespace

Rewrite recognize_attention(const Match& m) {
  if (m.root.as<MatMul>() == nullptr || m.root.dtype() != DType::kF32) return {};
  Value weights = m.root.operand(0);
  if (regroups_heads(weights)) weights = weights.operand(0);
  const Value unguarded = under_nan_guard(weights);
  const Value softmax = unguarded ? unguarded : weights;
  if (softmax.as<Softmax>() == nullptr) {
    if (beneath_views(softmax).as<Softmax>() == nullptr) return {};
    return declined("the softmax does not run over the keys");
  }
  const std::optional<Scores> scores = trace_scores(softmax.operand(0), {}, kMostSteps);
  if (!scores) return declined("the scores are not a scaled and masked product");
  if (!m.has_one_user(weights)) return declined("the weights are also used elsewhere");

  const Scaled q = without_scale(scores->product.operand(0));
  const Scaled k = without_scale(scores->product.operand(1));
  const Value v = m.root.operand(1);
  if (k.value.rank() != q.value.rank() || v.rank() != m.root.rank() ||
      (plain_constant(k.value) != nullptr && plain_constant(v) != nullptr)) {
    return declined("the keys or values are weights, which all queries share");
  }

  m.absorb(scores->product);
  m.absorb(softmax);
  const Shape heads = batch_and_heads(*scores, q.value);
  const auto by_head = [&](Value x) {
    return reshape(x, {heads[0], heads[1], x.dim(-2), x.dim(-1)});
  };
  std::vector<Value> operands = {by_head(q.value), swap_last_axes(by_head(k.value)), by_head(v)};
  Value mask = scores->replacement ? by_head(scores->replacement) : Value();
  for (const Scaled& addend : scores->masks) {
    const Value term = by_head(addend.value * addend.factor);
    mask = mask ? mask + term : term;
  }
  if (mask) operands.push_back(mask);
  const Attention attention = {.scale = scores->scale * q.factor * k.factor,
                               .mask_replaces = static_cast<bool>(scores->replacement),
                               .nan_to_zero = static_cast<bool>(unguarded)};
  return reshape(transpose(v.builder().add(attention, operands), {0, 2, 1, 3}), m.root.shape());
}

}  // namespace quench
