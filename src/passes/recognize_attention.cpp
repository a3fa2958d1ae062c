#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "ir/compose.h"
#include "ir/match.h"
#include "passes/recognize.h"

namespace quench {
namespace {

using enum ScalarOp;

// No spelling has more ops than this between the scores' product and their softmax.
constexpr int kMostSteps = 10;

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

// The scores are scale * product, perhaps capped, plus the masks; or `replacement` where that is
// not 0.
struct Scores {
  Value product;
  double scale = 1;
  double softcap = 0;
  // Both have the shape that the scores had at that point.
  std::vector<Value> masks = {};
  Value replacement = {};
  // [B, H, M, N], if the scores have that form at some point.
  Shape by_head = {};
};

// Takes in a Select between the scores and a number, and gives the scores.
Value take_select(Value value, Scores& found) {
  const bool fills_where_true = uniform_value(value.operand(1)).has_value();
  const std::optional<double> fill = uniform_value(value.operand(fills_where_true ? 1 : 2));
  if (!fill || static_cast<float>(*fill * found.scale) == 0) return {};
  const Value kept = filled(value, 0);
  Value masked = filled(value, *fill * found.scale);
  // What is added later is also added to the number, and that sum must not read as "kept".
  for (const Value mask : found.masks) masked = masked + reshape(mask, value.shape());
  masked =
      select(map(kEqual, masked, kept), filled(value, std::numeric_limits<float>::min()), masked);
  masked =
      select(value.operand(0), fills_where_true ? masked : kept, fills_where_true ? kept : masked);
  if (found.replacement) {
    const Value later = reshape(found.replacement, value.shape());
    masked = select(map(kEqual, later, kept), masked, later);
  }
  found.replacement = masked;
  return value.operand(fills_where_true ? 2 : 1);
}

// From the softmax's operand back to the product.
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
  if (found.softcap != 0) return std::nullopt;
  for (const auto& [scores, mask] : either_order(value, kAdd)) {
    Scores masked = found;
    masked.masks.push_back(mask * found.scale);
    if (auto traced = trace_scores(scores, masked, steps - 1)) return traced;
  }
  const Value selected = value.is(kSelect) ? take_select(value, found) : Value();
  return selected ? trace_scores(selected, found, steps - 1) : std::nullopt;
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

// [B, G, N, D], if `x` is that with each head repeated for a run of query heads; else `x`.
Value without_repeated_heads(Value x) {
  if (x.as<Broadcast>() != nullptr && x.operand(0).dim(1) == 1) {
    return slice(x, {1, 0, 1});
  }
  if (x.as<Reshape>() == nullptr || x.operand(0).as<Broadcast>() == nullptr) return x;
  const Value repeated = x.operand(0);
  if (repeated.rank() != 5 || repeated.operand(0).dim(2) != 1) return x;
  const Shape shape = {x.dim(0), repeated.dim(1), x.dim(2), x.dim(3)};
  if (repeated.shape() != Shape{shape[0], shape[1], repeated.dim(2), shape[2], shape[3]}) return x;
  return reshape(slice(repeated, {2, 0, 1}), shape);
}

std::vector<Value> operands_of(const Scores& scores, Value q, Value k, Value v) {
  const Shape heads = batch_and_heads(scores, q);
  const auto by_head = [&](Value x) {
    // One matrix may serve all heads.
    if (x.rank() == 2) return broadcast_to(x, {heads[0], heads[1], x.dim(0), x.dim(1)});
    return reshape(x, {heads[0], heads[1], x.dim(-2), x.dim(-1)});
  };
  std::vector<Value> operands = {by_head(q), swap_last_axes(by_head(k)), by_head(v)};
  const Value keys = without_repeated_heads(operands[1]);
  const Value values = without_repeated_heads(operands[2]);
  if (keys.dim(1) == values.dim(1)) operands = {operands[0], keys, values};
  const size_t most = scores.replacement ? 4 : 5;
  for (const Value mask : scores.masks | std::views::reverse) {
    if (operands.size() < most) {
      operands.push_back(by_head(mask));
    } else {
      operands.back() = operands.back() + by_head(mask);
    }
  }
  if (scores.replacement) operands.push_back(by_head(scores.replacement));
  return operands;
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
  const auto is_shared_weight = [](Value x) {
    return x.rank() == 2 && plain_constant(x) != nullptr;
  };
  if (is_shared_weight(k.value) || is_shared_weight(v) ||
      (plain_constant(k.value) != nullptr && plain_constant(v) != nullptr)) {
    return declined("the keys or values are weights, which all queries share");
  }

  m.absorb(scores->product);
  m.absorb(softmax);
  const std::vector<Value> operands = operands_of(*scores, q.value, k.value, v);
  const Attention attention = {.scale = scores->scale * q.factor * k.factor,
                               .mask_replaces = static_cast<bool>(scores->replacement),
                               .nan_to_zero = static_cast<bool>(unguarded)};
  return reshape(transpose(v.builder().add(attention, operands), {0, 2, 1, 3}), m.root.shape());
}

}  // namespace quench
