#include "onnx/operators/activation.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value above(Value x, double threshold, Value otherwise) {
  return select(map(kLess, filled(x, threshold), x), x, otherwise);
}

Value relu(Value x) { return map(kMax, x, filled(x, 0)); }
Value elu(Value x, double alpha) { return above(x, 0, (map(kExp, x) + -1) * alpha); }
Value softplus(Value x) { return relu(x) + map(kLog, map(kExp, map(kAbs, x) * -1) + 1); }

struct Definition {
  std::string_view name;
  Value (*function)(Value x, double alpha, double beta);
  // The defaults of the parameters that it has.
  std::optional<double> alpha = {};
  std::optional<double> beta = {};
};

const Definition kDefinitions[] = {
    {"Relu", [](Value x, double, double) { return relu(x); }},
    {"Tanh", [](Value x, double, double) { return map(kTanh, x); }},
    {"Sigmoid", [](Value x, double, double) { return map(kSigmoid, x); }},
    {"Softsign", [](Value x, double, double) { return x / (map(kAbs, x) + 1); }},
    {"Softplus", [](Value x, double, double) { return softplus(x); }},
    {"HardSwish", [](Value x, double, double) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }},
    {"LeakyRelu", [](Value x, double a, double) { return above(x, 0, x * a); }, 0.01f},
    {"ThresholdedRelu", [](Value x, double a, double) { return above(x, a, filled(x, 0)); }, 1},
    {"Elu", [](Value x, double a, double) { return elu(x, a); }, 1},
    {"Selu", [](Value x, double a, double b) { return elu(x, a) * b; }, 1.6732632f, 1.050701f},
    {"Affine", [](Value x, double a, double b) { return x * a + b; }, 1, 0},
    {"ScaledTanh", [](Value x, double a, double b) { return map(kTanh, x * b) * a; }, 1, 1},
    {"ParametricSoftplus", [](Value x, double a, double b) { return softplus(x * b) * a; }, 1, 1},
    {"HardSigmoid", [](Value x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2f, 0.5},
    {"Clip", clamp, -kInfinity, kInfinity},
};

double take(std::vector<double>& list, std::optional<double> fallback) {
  if (!fallback || list.empty()) return fallback.value_or(0);
  const double first = list.front();
  list.erase(list.begin());
  return first;
}

}  // namespace

Activation activation_named(std::string_view name, ActivationParameters& parameters) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Definition& definition : kDefinitions) {
    if (!std::ranges::equal(definition.name, name, {}, lower, lower)) continue;
    const double alpha = take(parameters.alphas, definition.alpha);
    const double beta = take(parameters.betas, definition.beta);
    return [=](Value x) { return definition.function(x, alpha, beta); };
  }
  fail(ErrorCode::kUnsupported, "the activation {} is not supported", quote(name));
}

}  // namespace quench::onnx
