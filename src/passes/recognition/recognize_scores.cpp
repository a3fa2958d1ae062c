#include "passes/recognition/recognize_scores.h"

#include <cmath>
#include <limits>

#include "ir/compose.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace quench {
namespace {

using enum ScalarOp;

// No spelling has more ops than this between the scores' product and their softmax.
constexpr int kMostSteps = 10;

// Takes in a Select between the scores and a number, and gives the scores.
Value take_select(Value value, Scores& found) {
  // The definition of a mask that replaces.
  const Value given = value.operand(2);
  if (found.scale == 1 && found.masks.empty() && !found.replacement &&
      beneath_broadcast(value.operand(0)).is(kEqual) &&
      value.operand(0) == map(kEqual, given, filled(given, 0))) {
    found.replacement = given;
    return value.operand(1);
  }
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

// Takes in a product or quotient with one number for each row, and gives the scores.
Value take_row_scale(Value value, Scores& found) {
  const auto is_per_row = [](Value x) {
    return x.as<Broadcast>() != nullptr && x.operand(0).dim(-1) == 1;
  };
  const auto column = [](Value x) {
    Shape shape = x.shape();
    shape.back() = 1;
    return broadcast_to(x.operand(0), shape);
  };
  if (value.is(kDivide) && is_per_row(value.operand(1))) {
    const Value divisor = column(value.operand(1));
    found.row_scale = filled(divisor, 1) / divisor;
    return value.operand(0);
  }
  for (const auto& [scores, factor] : either_order(value, kMultiply)) {
    if (!is_per_row(factor)) continue;
    found.row_scale = column(factor);
    return scores;
  }
  return {};
}

std::optional<Scores> trace(Value value, Scores found, int steps) {
  if (found.by_head.empty() && value.rank() == 4) found.by_head = value.shape();
  if (value.as<MatMul>() != nullptr) {
    found.product = value;
    return found;
  }
  if (steps == 0) return std::nullopt;
  if (regroups_heads(value)) return trace(value.operand(0), found, steps - 1);
  if (const std::optional<Scaled> scaled = as_scaled(value)) {
    found.scale *= scaled->factor;
    return trace(scaled->value, found, steps - 1);
  }
  if (found.row_scale) return std::nullopt;
  if (const Value scores = take_row_scale(value, found)) return trace(scores, found, steps - 1);
  if (found.softcap != 0) return std::nullopt;
  if (value.is(kTanh)) {
    // c tanh(x) = c tanh(c x / c), so the scale so far is both the cap and a factor.
    found.softcap = found.scale;
    return trace(value.operand(0), found, steps - 1);
  }
  for (const auto& [scores, mask] : either_order(value, kAdd)) {
    Scores masked = found;
    masked.masks.push_back(mask * found.scale);
    if (auto traced = trace(scores, masked, steps - 1)) return traced;
  }
  const Value selected = value.is(kSelect) ? take_select(value, found) : Value();
  return selected ? trace(selected, found, steps - 1) : std::nullopt;
}

// x, if `value` is x less the maximum of each of its rows, which a softmax does anyway.
Value without_shift(Value value) {
  if (!value.is(kSubtract)) return value;
  const Value shift = beneath_broadcast(value.operand(1));
  const bool is_maximum = shift.as<Reduce>() != nullptr && shift.as<Reduce>()->op == kMax &&
                          shift.operand(0) == value.operand(0);
  return is_maximum ? value.operand(0) : value;
}

// max(scores + masks, lowest float) keeps masks from adding up to minus infinity. No score changes
// a number that large, so the masks alone can be bounded.
std::optional<Scores> trace_bounded(Value value) {
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  for (const auto& [sum, bound] : either_order(value, kMax)) {
    if (uniform_value(bound) != kLowest) continue;
    std::optional<Scores> found = trace(sum, {}, kMostSteps);
    if (!found || found->replacement) return std::nullopt;
    Value total = filled(sum, 0);
    for (const Value mask : found->masks) total = total + reshape(mask, sum.shape());
    found->masks = {map(kMax, total, bound)};
    return found;
  }
  return std::nullopt;
}

}  // namespace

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

bool regroups_heads(Value value) {
  if (value.as<Reshape>() == nullptr) return false;
  const Value x = value.operand(0);
  return value.rank() >= 2 && x.rank() >= 2 && x.dim(-1) == value.dim(-1) &&
         x.dim(-2) == value.dim(-2);
}

std::optional<Scores> trace_scores(Value value) {
  const Value scores = regroups_heads(value) ? value.operand(0) : value;
  if (scores.is(kMax)) return trace_bounded(scores);
  return trace(without_shift(value), {}, kMostSteps);
}

}  // namespace quench
