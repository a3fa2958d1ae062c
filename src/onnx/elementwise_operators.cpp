#include <limits>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Value unary(Builder& /*b*/, const OnnxNode& node) {
  return map(kOp, node.input(0));
}

template <ScalarOp kOp>
Value binary(Builder& /*b*/, const OnnxNode& node) {
  return map(kOp, node.input(0), node.input(1));
}

template <ScalarOp kOp>
Value swapped(Builder& /*b*/, const OnnxNode& node) {
  return map(kOp, node.input(1), node.input(0));
}

template <ScalarOp kOp>
Value variadic(Builder& /*b*/, const OnnxNode& node) {
  Value result = node.input(0);
  for (const Value next : node.inputs().subspan(1)) result = map(kOp, result, next);
  return result;
}

Value identity(Builder& /*b*/, const OnnxNode& node) { return node.input(0); }

Value exclusive_or(Builder& b, const OnnxNode& node) { return map(kNot, binary<kEqual>(b, node)); }

Value where(Builder& /*b*/, const OnnxNode& node) {
  return select(node.input(0), node.input(1), node.input(2));
}

Value power(Builder& /*b*/, const OnnxNode& node) {
  const Value base = node.input(0);
  const Value exponent = node.input(1);
  const DType dtype =
      !is_float(base.dtype()) && is_float(exponent.dtype()) ? DType::kF64 : base.dtype();
  return cast(map(kPower, cast(base, dtype), cast(exponent, dtype)), base.dtype());
}

// Without fmod, the result takes the divisor's sign.
Value modulo(Builder& b, const OnnxNode& node) {
  const Value remainder = binary<kRemainder>(b, node);
  if (node.integer("fmod", 0) != 0) return remainder;
  const Value divisor = node.input(1);
  const Value zero = b.scalar(divisor.dtype(), 0);
  const Value signs_differ =
      map(kOr, map(kAnd, map(kLess, remainder, zero), map(kLess, zero, divisor)),
          map(kAnd, map(kLess, zero, remainder), map(kLess, divisor, zero)));
  return select(signs_differ, remainder + divisor, remainder);
}

Value reciprocal(Builder& /*b*/, const OnnxNode& node) {
  return filled(node.input(0), 1) / node.input(0);
}

Value relu(Builder& /*b*/, const OnnxNode& node) {
  return map(kMax, node.input(0), filled(node.input(0), 0));
}

Value clip(Builder& /*b*/, const OnnxNode& node) {
  Value x = node.input(0);
  if (node.has("min")) x = map(kMax, x, filled(x, node.real("min")));
  if (node.has_input(1)) x = map(kMax, x, node.input(1));
  if (node.has("max")) x = map(kMin, x, filled(x, node.real("max")));
  if (node.has_input(2)) x = map(kMin, x, node.input(2));
  return x;
}

Value gelu(Builder& b, const OnnxNode& node) {
  const std::string_view form = node.text("approximate", "none");
  if (form != "none" && form != "tanh")
    fail(ErrorCode::kInvalidModel, "there is no form {}", quote(form));
  return b.add(Gelu{form == "tanh"}, {node.input(0)});
}

// Zero and NaN stay as they are.
Value sign(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const Value zero = filled(x, 0);
  return select(map(kLess, zero, x), filled(x, 1), select(map(kLess, x, zero), filled(x, -1), x));
}

Value is_infinite(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const auto detect = [&](std::string_view attribute, double infinity) {
    return map(kAnd, map(kEqual, x, filled(x, infinity)),
               b.scalar(DType::kBool, static_cast<double>(node.integer(attribute, 1))));
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return map(kOr, detect("detect_positive", kInfinity), detect("detect_negative", -kInfinity));
}

Value cast_to(Builder& /*b*/, const OnnxNode& node) {
  return cast(node.input(0), dtype_of(node.integer("to")));
}

Value cast_like(Builder& /*b*/, const OnnxNode& node) {
  return cast(node.input(0), node.input(1).dtype());
}

Results dropout(Builder& b, const OnnxNode& node) {
  if (node.has_input(2) && node.integers(2) != Extents{0}) {
    fail(ErrorCode::kUnsupported, "it is in training mode; export the model in evaluation mode");
  }
  const Value x = node.input(0);
  const DType mask_type = node.opset() < 10 ? x.dtype() : DType::kBool;
  return std::vector{x, broadcast_to(b.scalar(mask_type, 1), x.shape())};
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  return {
      {"Abs", unary<kAbs>},
      {"Add", binary<kAdd>},
      {"And", binary<kAnd>},
      {"Cast", cast_to},
      {"CastLike", cast_like},
      {"Ceil", unary<kCeil>},
      {"Clip", clip},
      {"Cos", unary<kCos>},
      {"Div", binary<kDivide>},
      {"Dropout", dropout},
      {"Equal", binary<kEqual>},
      {"Erf", unary<kErf>},
      {"Exp", unary<kExp>},
      {"Floor", unary<kFloor>},
      {"Gelu", gelu},
      {"Greater", swapped<kLess>},
      {"GreaterOrEqual", swapped<kLessEqual>},
      {"Identity", identity},
      {"IsInf", is_infinite},
      {"IsNaN", unary<kIsNan>},
      {"Less", binary<kLess>},
      {"LessOrEqual", binary<kLessEqual>},
      {"Log", unary<kLog>},
      {"Max", variadic<kMax>},
      {"Min", variadic<kMin>},
      {"Mod", modulo},
      {"Mul", binary<kMultiply>},
      {"Neg", unary<kNegate>},
      {"Not", unary<kNot>},
      {"Or", binary<kOr>},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Relu", relu},
      {"Round", unary<kRound>},
      {"Sigmoid", unary<kSigmoid>},
      {"Sign", sign},
      {"Sin", unary<kSin>},
      {"Sqrt", unary<kSqrt>},
      {"Sub", binary<kSubtract>},
      {"Sum", variadic<kAdd>},
      {"Tanh", unary<kTanh>},
      {"Where", where},
      {"Xor", exclusive_or},
  };
}

}  // namespace quench::onnx
