// Exporters order GELU's factors in many ways. Rather than list them, the expression is evaluated:
// one made of a few analytic ops that agrees with GELU at scattered points is GELU.
#include <cmath>
#include <numbers>

#include "ir/match.h"
#include "passes/recognition/recognize.h"

namespace quench {
namespace {

using enum ScalarOp;

// The tanh form, written with a cube, is nine ops deep.
constexpr int kDeepest = 10;

bool is_analytic(Value value) {
  return value.is(kAdd) || value.is(kSubtract) || value.is(kMultiply) || value.is(kDivide) ||
         value.is(kErf) || value.is(kTanh);
}

Value find_curve(Value value, int depth) {
  if (value.is(kErf) || value.is(kTanh)) return value;
  if (depth == 0 || !is_analytic(value)) return {};
  const Value curve = find_curve(value.operand(0), depth - 1);
  return curve ? curve : find_curve(value.operand(1), depth - 1);
}

// What `value` is where `x` is `at`, if it depends on nothing else.
std::optional<double> probe(Value value, Value x, double at, int depth) {
  if (value == x) return at;
  if (!is_analytic(value)) return uniform_value(value);
  if (depth == 0) return std::nullopt;
  double numbers[2] = {};
  for (size_t i = 0; i < value.node().inputs.size(); ++i) {
    const std::optional<double> number = probe(value.operand(i), x, at, depth - 1);
    if (!number) return std::nullopt;
    numbers[i] = *number;
  }
  const void* operands[] = {&numbers[0], &numbers[1]};
  double result = 0;
  info(value.as<Map>()->op).function(DType::kF64)(operands, &result, 1);
  return result;
}

double gelu(double x, bool tanh_form) {
  const double curve = tanh_form
                           ? std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))
                           : std::erf(x / std::numbers::sqrt2);
  return x * (1 + curve) / 2;
}

bool is_gelu_of(Value value, Value x, bool tanh_form) {
  for (const double at : {-700.0, -3.1, -1.7, -0.6, 0.05, 0.4, 1.1, 2.3, 4.9, 900.0}) {
    const std::optional<double> number = probe(value, x, at, kDeepest);
    if (!number || !(std::abs(*number - gelu(at, tanh_form)) <= 5e-7 * std::abs(at))) return false;
  }
  return true;
}

}  // namespace

Rewrite recognize_gelu(const Match& m) {
  if (m.root.dtype() != DType::kF32 || (!m.root.is(kMultiply) && !m.root.is(kDivide))) return {};
  const Value curve = find_curve(m.root, 3);
  if (!curve) return {};
  const bool tanh_form = curve.is(kTanh);
  // Every path down from the curve leads to x.
  Value x = curve.operand(0);
  for (int depth = 0; depth < kDeepest && is_analytic(x); ++depth) {
    x = x.operand(uniform_value(x.operand(0)) ? x.node().inputs.size() - 1 : 0);
    if (!is_gelu_of(m.root, x, tanh_form)) continue;
    m.absorb(curve);
    return x.builder().add(Gelu{tanh_form}, {x});
  }
  return {};
}

}  // namespace quench
