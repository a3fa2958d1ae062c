#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "passes/quantized/quantization_rules.h"

namespace quench {
namespace {

using enum ScalarOp;

// Within these, no constant overflows or vanishes for being divided by the scale.
constexpr double kLeastScale = 1e-12;
constexpr double kLargestScale = 1e12;
constexpr size_t kMostTerms = 3;

// The constant beneath `x`, if that is the same in every row.
Value row_constant(Value x) {
  const Value small = beneath_broadcast(x);
  const Tensor* tensor = plain_constant(small);
  if (tensor == nullptr || (tensor->rank() > 0 && tensor->size() != tensor->shape().back()))
    return {};
  return reshape(small, {tensor->size()});
}

// Narrow values and the Maps by constants that follow them are computed anew by each reader.
bool is_widened(Value x) {
  if (x.as<Cast>() != nullptr) return size_of(x.operand(0).dtype()) < sizeof(float);
  return (x.is(kMultiply) || x.is(kSubtract)) && row_constant(x.operand(1)) &&
         is_widened(x.operand(0));
}

// The sum of some values, each times a constant, and of a constant.
class LinearForm {
 public:
  LinearForm(const Match& m, Value x, Value factor)
      : match_(m), offset_(x.builder().scalar(DType::kF32, 0)) {
    add(x, factor, false, kMostTerms);
  }

  // Whether it takes no more multiplications than scaling the sum would.
  bool is_shorter() const {
    return !terms_.empty() && std::ranges::count(terms_, false, &Term::was_scaled) <= 1;
  }

  // Sums come first and a residual last: the order that kernels know.
  Value value() {
    std::stable_partition(terms_.begin(), terms_.end(), [](const Term& term) {
      return term.x.as<Cast>() != nullptr && term.x.operand(0).dtype() == DType::kI32;
    });
    Value total = terms_[0].x * terms_[0].factor + offset_;
    for (const Term& term : std::span(terms_).subspan(1)) total = total + term.x * term.factor;
    return total;
  }

 private:
  struct Term {
    Value x;
    Value factor;
    bool was_scaled;
  };

  void add(Value x, Value factor, bool was_scaled, size_t room) {
    if (const Value constant = row_constant(x)) {
      offset_ = offset_ + constant * factor;
      return;
    }
    if (match_.has_one_user(x) || is_widened(x)) {
      for (const auto& [scaled, gain] : either_order(x, kMultiply)) {
        if (row_constant(gain)) return add(scaled, factor * row_constant(gain), true, room);
      }
      const bool is_sum = x.is(kAdd) || x.is(kSubtract);
      const bool is_shift = is_sum && (row_constant(x.operand(0)) || row_constant(x.operand(1)));
      if (is_shift || (is_sum && room > 1)) {
        room -= is_shift ? 0 : 1;
        add(x.operand(0), factor, was_scaled, room);
        return add(x.operand(1), x.is(kAdd) ? factor : factor * -1, was_scaled, room);
      }
    }
    terms_.push_back({x, factor, was_scaled});
  }

  const Match& match_;
  std::vector<Term> terms_;
  Value offset_;
};

// If `x` is a minimum or a maximum with one number, moves it on to the other operand.
std::optional<double> step_past_bound(const Match& m, Value& x, ScalarOp op) {
  if (!m.has_one_user(x)) return std::nullopt;
  for (const auto& [bounded, bound] : either_order(x, op)) {
    const std::optional<double> number = uniform_value(bound);
    if (!number || std::isnan(*number)) continue;
    x = bounded;
    return number;
  }
  return std::nullopt;
}

bool all_within(Value constant, double least, double most) {
  return std::ranges::all_of(to_doubles(*plain_constant(beneath_views(constant))),
                             [&](double x) { return x >= least && x <= most; });
}

// Moves `x` on past positive constant factors, as smoothing leaves them, and gives their product.
Value step_past_factors(const Match& m, Value& x) {
  for (const auto& [scaled, other] : either_order(x, kMultiply)) {
    const Value factor = row_constant(other);
    if (!m.has_one_user(x) || !factor || !all_within(factor, kLeastScale, kLargestScale)) continue;
    x = scaled;
    return factor * step_past_factors(m, x);
  }
  return x.builder().scalar(DType::kF32, 1);
}

}  // namespace

Rewrite fold_scale_of_quantize(const Match& m) {
  if (m.root.as<Quantize>() == nullptr || m.root.rank() == 0) return {};
  Value x = m.root.operand(0);
  const DType dtype = m.root.dtype();
  const std::optional<double> scale = uniform_value(m.root.operand(1));
  const std::optional<double> zero_point = uniform_value(m.root.operand(2));
  if (x.dtype() != DType::kF32 || size_of(dtype) != 1 || !scale || !zero_point) return {};
  if (!(*scale > kLeastScale && *scale < kLargestScale)) return declined("the scale is extreme");
  // What the caller gave is divided, as only then do its ties round as defined.
  if (is_source(beneath_views(x).node().op)) return {};

  const Value factor = step_past_factors(m, x) / *scale;
  const std::optional<double> high = step_past_bound(m, x, kMin);
  const std::optional<double> low = step_past_bound(m, x, kMax);
  LinearForm form(m, x, factor);
  Value steps = form.is_shorter() ? form.value() : x * factor;

  // The cast saturates, which makes most bounds needless.
  const double least = (dtype == DType::kU8 ? 0 : INT8_MIN) - *zero_point;
  if (low && (is_float(dtype) || !all_within(factor * *low, -INFINITY, least)))
    steps = map(kMax, steps, *low == 0 ? filled(steps, 0) : factor * *low);
  if (high && (is_float(dtype) || !all_within(factor * *high, least + UINT8_MAX, INFINITY)))
    steps = map(kMin, steps, factor * *high);
  return cast(is_float(dtype) ? steps : map(kRound, steps) + *zero_point, dtype);
}

}  // namespace quench
