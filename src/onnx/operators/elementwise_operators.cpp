// Arithmetic, comparisons, logic and casts.
#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"
#include "onnx/operators/logarithm.h"
#include "onnx/operators/quantization.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Value unary(Builder& /*b*/, const OnnxNode& node) {
  return map(kOp, node.input(0));
}

// Before opset 7, an attribute says where in the first operand's axes the second's begin.
Value second_operand(const OnnxNode& node) {
  const Value y = node.input(1);
  if (node.opset() >= 7 || !node.has("axis") || product(y.shape()) == 1) return y;
  const int rank = node.input(0).rank();
  const int64_t axis = resolve_axis(node.integer("axis"), rank);
  if (axis + y.rank() > rank) {
    fail(ErrorCode::kInvalidModel, "the shape {} does not fit {} from axis {} on",
         to_string(y.shape()), to_string(node.input(0).shape()), axis);
  }
  Shape shape = y.shape();
  shape.resize(rank - axis, 1);
  return reshape(y, shape);
}

template <ScalarOp kOp>
Value binary(Builder& /*b*/, const OnnxNode& node) {
  return map(kOp, node.input(0), second_operand(node));
}

template <ScalarOp kOp>
Value swapped(Builder& /*b*/, const OnnxNode& node) {
  return map(kOp, second_operand(node), node.input(0));
}

template <ScalarOp kOp>
Value variadic(Builder& /*b*/, const OnnxNode& node) {
  Value result = node.input(0);
  for (const Value next : node.inputs().subspan(1)) result = map(kOp, result, next);
  return result;
}

Value mean(Builder& b, const OnnxNode& node) {
  return variadic<kAdd>(b, node) / static_cast<double>(node.inputs().size());
}

Value identity(Builder& /*b*/, const OnnxNode& node) { return node.input(0); }

Value exclusive_or(Builder& b, const OnnxNode& node) { return map(kNot, binary<kEqual>(b, node)); }

Value where(Builder& /*b*/, const OnnxNode& node) {
  return select(node.input(0), node.input(1), node.input(2));
}

Value bitwise_not(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  return map(kBitXor, x, map(kNegate, filled(x, 1)));
}

Value bit_shift(Builder& b, const OnnxNode& node) {
  const bool left = choice(node, "direction", "", {"LEFT", "RIGHT"}) == "LEFT";
  return left ? binary<kShiftLeft>(b, node) : binary<kShiftRight>(b, node);
}

Value natural_log(Builder& /*b*/, const OnnxNode& node) { return logarithm(node.input(0)); }

Value error_function(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  return cast(map(kErf, is_float(x.dtype()) ? x : as_real(x)), x.dtype());
}

Value power(Builder& /*b*/, const OnnxNode& node) {
  const Value base = node.input(0);
  const Value exponent = second_operand(node);
  DType dtype = base.dtype();
  if (exponent.dtype() != dtype) {
    const bool is_whole = !is_float(dtype) && !is_float(exponent.dtype());
    dtype = is_whole ? DType::kI64 : as_real(base).dtype();
  }
  return cast(map(kPower, cast(base, dtype), cast(exponent, dtype)), base.dtype());
}

// Of sizes, in the form that keeps a length padded to a multiple of a window provably one.
Value modulo_of_sizes(Builder& b, Value dividend, Value divisor) {
  std::optional<std::vector<Dim>> sizes = dims_in(dividend);
  const std::optional<std::vector<Dim>> by = dims_in(divisor);
  if (dividend.as<FromDims>() == nullptr || divisor.dtype() != dividend.dtype() || !by ||
      by->size() != 1 || divisor.rank() > dividend.rank() || !provably_at_most(1, by->front())) {
    return {};
  }
  for (Dim& size : *sizes) size = size - floor_div(size, by->front()) * by->front();
  return b.from_dims(dividend.dtype(), evaluate(dividend.shape(), {}), *sizes);
}

// Without fmod, the result takes the divisor's sign, even if it is a float's zero.
Value modulo(Builder& b, const OnnxNode& node) {
  if (node.integer("fmod", 0) != 0) return binary<kRemainder>(b, node);
  const Value divisor = node.input(1);
  if (const Value size = modulo_of_sizes(b, node.input(0), divisor)) return size;
  const Value remainder = binary<kRemainder>(b, node);
  const Value zero = b.scalar(divisor.dtype(), 0);
  const Value is_downward = map(kLess, divisor, zero);
  const Value signs_differ =
      map(kOr, map(kAnd, map(kLess, remainder, zero), map(kNot, is_downward)),
          map(kAnd, map(kLess, zero, remainder), is_downward));
  const Value result = select(signs_differ, remainder + divisor, remainder);
  if (!is_float(result.dtype())) return result;
  return select(is_downward, map(kNegate, map(kAbs, result)), map(kAbs, result));
}

Value reciprocal(Builder& /*b*/, const OnnxNode& node) {
  return filled(node.input(0), 1) / node.input(0);
}

Value clip(Builder& /*b*/, const OnnxNode& node) {
  Value x = node.input(0);
  if (node.has("min")) x = map(kMax, x, filled(x, node.real("min")));
  if (node.has_input(1)) x = map(kMax, x, node.input(1));
  if (node.has("max")) x = map(kMin, x, filled(x, node.real("max")));
  if (node.has_input(2)) x = map(kMin, x, node.input(2));
  return x;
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

Value converted(const OnnxNode& node, DType dtype) {
  const bool overflows = dtype == DType::kE4M3 && node.integer("saturate", 1) == 0;
  return cast(overflows ? with_nan_beyond_e4m3(cast(node.input(0), DType::kF32)) : node.input(0),
              dtype);
}

// The first opsets name the type, and later ones number it.
Value cast_to(Builder& /*b*/, const OnnxNode& node) {
  constexpr std::string_view kNames[] = {"",        "FLOAT",  "UINT8",  "INT8",   "UINT16",
                                         "INT16",   "INT32",  "INT64",  "STRING", "BOOL",
                                         "FLOAT16", "DOUBLE", "UINT32", "UINT64"};
  const std::string_view name = node.text("to", "");
  const int64_t number =
      name.empty() ? node.integer("to") : std::ranges::find(kNames, name) - std::begin(kNames);
  return converted(node, dtype_of(number));
}

Value cast_like(Builder& /*b*/, const OnnxNode& node) {
  return converted(node, node.input(1).dtype());
}

Value bit_cast(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const DType to = dtype_of(node.integer("to"));
  if (size_of(to) != size_of(x.dtype())) {
    fail(ErrorCode::kInvalidModel, "{} and {} differ in width", name_of(x.dtype()), name_of(to));
  }
  if (to == x.dtype() || (!is_float(to) && !is_float(x.dtype()))) return cast(x, to);
  return b.add(Host{"bit_cast", {static_cast<int>(x.dtype()), static_cast<int>(to)}}, {x});
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  return {
      {"Abs", unary<kAbs>},
      {"Acos", unary<kAcos>},
      {"Acosh", unary<kAcosh>},
      {"Add", binary<kAdd>},
      {"And", binary<kAnd>},
      {"Asin", unary<kAsin>},
      {"Asinh", unary<kAsinh>},
      {"Atan", unary<kAtan>},
      {"Atanh", unary<kAtanh>},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<kBitAnd>},
      {"BitwiseNot", bitwise_not},
      {"BitwiseOr", binary<kBitOr>},
      {"BitwiseXor", binary<kBitXor>},
      {"Cast", cast_to},
      {"CastLike", cast_like},
      {"Ceil", unary<kCeil>},
      {"Clip", clip},
      {"Cos", unary<kCos>},
      {"Cosh", unary<kCosh>},
      {"Div", binary<kDivide>},
      {"Equal", binary<kEqual>},
      {"Erf", error_function},
      {"Exp", unary<kExp>},
      {"Expm1", unary<kExpm1>},
      {"Floor", unary<kFloor>},
      {"Greater", swapped<kLess>},
      {"GreaterOrEqual", swapped<kLessEqual>},
      {"Identity", identity},
      {"IsInf", is_infinite},
      {"IsNaN", unary<kIsNan>},
      {"Less", binary<kLess>},
      {"LessOrEqual", binary<kLessEqual>},
      {"Log", natural_log},
      {"Log1p", unary<kLog1p>},
      {"Max", variadic<kMax>},
      {"Mean", mean},
      {"Min", variadic<kMin>},
      {"Mod", modulo},
      {"Mul", binary<kMultiply>},
      {"Neg", unary<kNegate>},
      {"Not", unary<kNot>},
      {"Or", binary<kOr>},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Round", unary<kRound>},
      {"Sigmoid", unary<kSigmoid>},
      {"Sign", sign},
      {"Sin", unary<kSin>},
      {"Sinh", unary<kSinh>},
      {"Sqrt", unary<kSqrt>},
      {"Sub", binary<kSubtract>},
      {"Sum", variadic<kAdd>},
      {"Tan", unary<kTan>},
      {"Tanh", unary<kTanh>},
      {"Where", where},
      {"Xor", exclusive_or},
  };
}

}  // namespace quench::onnx
