// Activation functions.
#include "base/dtype.h"
#include "ir/compose.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

template <Value (*kFunction)(Value x, const OnnxNode& node)>
Value of_input(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  // Integers cannot hold the attributes.
  return cast(kFunction(is_float(x.dtype()) ? x : as_real(x), node), x.dtype());
}

Value positive_part(Value x) { return map(kMax, x, filled(x, 0)); }
Value negative_part(Value x) { return map(kMin, x, filled(x, 0)); }

Value relu(Builder& /*b*/, const OnnxNode& node) { return positive_part(node.input(0)); }

Value leaky_relu(Value x, const OnnxNode& node) {
  return map(kPrelu, x, filled(x, node.real("alpha", 0.01f)));
}

// Before opset 7, a vector holds a slope for each channel.
Value prelu(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  Shape shape = node.input(1).shape();
  if (node.opset() < 7 && shape.size() == 1 && x.rank() > 2) shape.resize(x.rank() - 1, 1);
  return map(kPrelu, x, reshape(node.input(1), shape));
}

Value thresholded_relu(Value x, const OnnxNode& node) {
  return select(map(kLess, filled(x, node.real("alpha", 1)), x), x, filled(x, 0));
}

Value exponential_unit(Value x, double alpha) {
  return map(kExpm1, negative_part(x)) * alpha + positive_part(x);
}

Value elu(Value x, const OnnxNode& node) { return exponential_unit(x, node.real("alpha", 1)); }

Value selu(Value x, const OnnxNode& node) {
  return exponential_unit(x, node.real("alpha", 1.67326319f)) * node.real("gamma", 1.05070102f);
}

Value celu(Value x, const OnnxNode& node) {
  const double alpha = node.real("alpha", 1);
  return map(kExpm1, negative_part(x) / alpha) * alpha + positive_part(x);
}

Value hard_sigmoid(Value x, const OnnxNode& node) {
  return clamp(x * node.real("alpha", 0.2f) + node.real("beta", 0.5), 0, 1);
}

Value hard_swish(Value x, const OnnxNode& /*node*/) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }

// log(1 + exp(x)), which neither overflows for large x nor loses small results.
Value softplus(Value x, const OnnxNode& /*node*/) {
  return map(kLog1p, map(kExp, map(kNegate, map(kAbs, x)))) + positive_part(x);
}

Value softsign(Value x, const OnnxNode& /*node*/) { return x / (map(kAbs, x) + 1); }

Value mish(Value x, const OnnxNode& node) { return x * map(kTanh, softplus(x, node)); }

Value swish(Value x, const OnnxNode& node) { return x * map(kSigmoid, x * node.real("alpha", 1)); }

Value gelu(Value x, const OnnxNode& node) {
  const bool tanh_form = choice(node, "approximate", "none", {"none", "tanh"}) == "tanh";
  return x.builder().add(Gelu{tanh_form}, {x});
}

Value shrink(Value x, const OnnxNode& node) {
  const double threshold = node.real("lambd", 0.5);
  const double bias = node.real("bias", 0);
  return select(map(kLess, x, filled(x, -threshold)), x + bias,
                select(map(kLess, filled(x, threshold), x), x + -bias, filled(x, 0)));
}

}  // namespace

std::vector<Operator> activation_operators() {
  return {
      {"Celu", of_input<celu>},
      {"Elu", of_input<elu>},
      {"Gelu", of_input<gelu>},
      {"HardSigmoid", of_input<hard_sigmoid>},
      {"HardSwish", of_input<hard_swish>},
      {"LeakyRelu", of_input<leaky_relu>},
      {"Mish", of_input<mish>},
      {"PRelu", prelu},
      {"Relu", relu},
      {"Selu", of_input<selu>},
      {"Shrink", of_input<shrink>},
      {"Softplus", of_input<softplus>},
      {"Softsign", of_input<softsign>},
      {"Swish", of_input<swish>},
      {"ThresholdedRelu", of_input<thresholded_relu>},
  };
}

}  // namespace quench::onnx
