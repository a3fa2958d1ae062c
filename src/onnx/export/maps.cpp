// Elementwise ops.
#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "ir/evaluate.h"
#include "ir/match.h"
#include "ir/nibble_weights.h"
#include "onnx/export/emitter.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Those that rewrites.cpp leaves.
constexpr std::pair<ScalarOp, std::string_view> kOperators[] = {{kAdd, "Add"},
                                                                {kSubtract, "Sub"},
                                                                {kMultiply, "Mul"},
                                                                {kDivide, "Div"},
                                                                {kRemainder, "Mod"},
                                                                {kPower, "Pow"},
                                                                {kMin, "Min"},
                                                                {kMax, "Max"},
                                                                {kPrelu, "PRelu"},
                                                                {kNegate, "Neg"},
                                                                {kAbs, "Abs"},
                                                                {kSqrt, "Sqrt"},
                                                                {kExp, "Exp"},
                                                                {kLog, "Log"},
                                                                {kErf, "Erf"},
                                                                {kTanh, "Tanh"},
                                                                {kSigmoid, "Sigmoid"},
                                                                {kSin, "Sin"},
                                                                {kCos, "Cos"},
                                                                {kTan, "Tan"},
                                                                {kAsin, "Asin"},
                                                                {kAcos, "Acos"},
                                                                {kAtan, "Atan"},
                                                                {kSinh, "Sinh"},
                                                                {kCosh, "Cosh"},
                                                                {kAsinh, "Asinh"},
                                                                {kAcosh, "Acosh"},
                                                                {kAtanh, "Atanh"},
                                                                {kFloor, "Floor"},
                                                                {kCeil, "Ceil"},
                                                                {kRound, "Round"},
                                                                {kEqual, "Equal"},
                                                                {kLess, "Less"},
                                                                {kLessEqual, "LessOrEqual"},
                                                                {kIsNan, "IsNaN"},
                                                                {kAnd, "And"},
                                                                {kOr, "Or"},
                                                                {kNot, "Not"},
                                                                {kBitAnd, "BitwiseAnd"},
                                                                {kBitOr, "BitwiseOr"},
                                                                {kBitXor, "BitwiseXor"},
                                                                {kShiftLeft, "BitShift"},
                                                                {kShiftRight, "BitShift"},
                                                                {kSelect, "Where"}};

// Without their Broadcasts, as far as the operator's own broadcasting then gives the result's
// shape.
std::vector<Value> small_operands(Value x) {
  std::vector<Value> operands = operands_of(x);
  for (Value& operand : operands) operand = beneath_broadcast(operand);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Dim size = 1;
    for (const Value operand : operands) size = broadcast_size(size, operand.dim(axis));
    if (x.is(kPrelu) || size != x.dim(axis)) operands[0] = x.operand(0);
  }
  return operands;
}

// Runtimes expect scalars and biases in this form.
Tensor without_leading_ones(const Tensor& tensor) {
  const Extents& shape = tensor.shape();
  return tensor.reshaped(
      {std::ranges::find_if(shape, [](int64_t size) { return size != 1; }), shape.end()});
}

DType type_to_work_in(ScalarOp op, DType dtype) {
  if (op >= kBitAnd && op <= kShiftRight) return dtype;
  if (op == kSelect && (dtype == DType::kBool || dtype == DType::kU64)) return DType::kI64;
  return working_type(dtype);
}

std::optional<double> bound_of(Value x, ScalarOp op) {
  if (!x || !x.is(op) || x.dtype() != DType::kF32 || x.operand(0).as<Broadcast>() != nullptr)
    return std::nullopt;
  const std::optional<double> bound = uniform_value(x.operand(1));
  return bound && std::isfinite(*bound) ? bound : std::nullopt;
}

// Relu and Clip, which runtimes fuse into convolutions.
std::optional<Placed> as_clamp(Emitter& e, Value x) {
  const std::optional<double> low = bound_of(x, kMax);
  const Value next = e.only_user(x);
  const std::optional<double> high = bound_of(next, kMin);
  if (e.shared().avoids_clamps || !low || (!high && low != 0)) return std::nullopt;
  const Extents order = e.order_of(x.operand(0));
  const std::string given = e.name(x.operand(0), order);
  if (!high) return Placed{e.add("Relu", {given}), order};
  Placed clamped = {e.add("Clip", {given, e.scalar(x.dtype(), *low), e.scalar(x.dtype(), *high)}),
                    order};
  e.bind(next, clamped);
  return clamped;
}

}  // namespace

DType working_type(DType dtype) {
  if (is_narrow_float(dtype)) return DType::kF32;
  if (dtype == DType::kU32) return DType::kI64;
  return is_integer(dtype) && size_of(dtype) < sizeof(int32_t) ? DType::kI32 : dtype;
}

Placed emit_map(Emitter& e, Value x) {
  if (std::optional<Placed> clamped = as_clamp(e, x)) return std::move(*clamped);
  const ScalarOp op = x.as<Map>()->op;
  const Extents order = leading_order(e, operands_of(x));
  const std::vector<Value> operands = small_operands(x);
  const DType dtype = type_to_work_in(op, operands.back().dtype());
  const bool has_variable = std::ranges::any_of(
      operands, [](Value operand) { return plain_constant(operand) == nullptr; });
  Emitter::Names names;
  for (const Value operand : operands) {
    const Tensor* tensor = has_variable ? plain_constant(operand) : nullptr;
    const std::string name = tensor != nullptr
                                 ? e.constant(without_leading_ones(transposed(*tensor, order)))
                                 : e.name(operand, order);
    names.push_back(op == kSelect && names.empty() ? name
                                                   : e.converted(name, operand.dtype(), dtype));
  }
  Emitter::Attributes attributes;
  if (op == kRemainder) attributes = {{"fmod", 1}};
  if (op == kShiftLeft || op == kShiftRight)
    attributes = {{"direction", op == kShiftLeft ? "LEFT" : "RIGHT"}};
  if (op >= kBitAnd && op <= kBitXor) e.need_opset(18);
  const auto* row =
      std::ranges::find(kOperators, op, [](const auto& entry) { return entry.first; });
  if (row == std::end(kOperators))
    fail(ErrorCode::kUnsupported, "ONNX has no operator for {}", info(op).name);
  const std::string result = e.add(row->second, names, attributes);
  const bool is_test = info(op).result == ScalarInfo::Result::kBool;
  return {is_test ? result : e.converted(result, dtype, x.dtype()), order};
}

// ONNX leaves open what becomes of a float beyond an integer's range. Here it saturates, which
// matters for the narrow types.
Placed emit_cast(Emitter& e, Value x) {
  const Value from = x.operand(0);
  const Extents order = e.order_of(from);
  if (!is_float(from.dtype()) || !is_integer(x.dtype()) || size_of(x.dtype()) >= sizeof(int32_t))
    return {e.widened(from, order, x.dtype()), order};
  const DType dtype = working_type(from.dtype());
  const auto limit = [&](double beyond) {
    return e.constant(cast(tensor_of(x.dtype(), {}, {{beyond}}), dtype));
  };
  const std::string clamped =
      e.add("Clip", {e.widened(from, order), limit(-INFINITY), limit(INFINITY)});
  return {e.converted(clamped, dtype, x.dtype()), order};
}

Placed emit_scaled(Emitter& e, Value x, const Extents& order) {
  const bool quantizes = x.as<Quantize>() != nullptr;
  const Extents& blocks = quantizes ? x.as<Quantize>()->blocks : x.as<Dequantize>()->blocks;
  const DType dtype = x.operand(2).dtype();
  if (dtype == DType::kE4M3) e.need_opset(kFloat8Opset);
  const auto coarsest = std::ranges::max_element(blocks);
  const bool is_blocked = coarsest != blocks.end() && *coarsest > 1;
  if (is_blocked || size_of(dtype) == 2) e.need_opset(21);

  const bool is_single = product(x.operand(1).shape()) == 1 && !is_blocked;
  Emitter::Attributes attributes;
  if (!is_single) attributes.push_back({"axis", place_of(coarsest - blocks.begin(), order)});
  if (is_blocked) attributes.push_back({"block_size", *coarsest});
  if (is_nibble_weights(x) && std::ranges::is_sorted(order)) {
    return {e.add("DequantizeLinear",
                  {e.nibbles(*plain_constant(x.operand(0))), e.name(x.operand(1)),
                   e.nibbles(spelled_out(x.operand(2)).value())},
                  attributes),
            order};
  }
  const auto parameter = [&](Value given) {
    if (is_blocked) return e.name(given, order);
    const Shape shape = is_single ? Shape() : Shape{product(given.shape())};
    if (const std::optional<Tensor> tensor = spelled_out(given))
      return e.constant(tensor->reshaped(evaluate(shape, {})));
    if (const std::optional<double> number = uniform_value(given)) {
      const DType wide = working_type(given.dtype());
      const std::string all = e.add("Expand", {e.scalar(wide, *number), e.sizes(shape)});
      return e.converted(all, wide, given.dtype());
    }
    return e.add("Reshape", {e.name(given, e.order_of(given)), e.sizes(Shape(shape.size(), -1))});
  };
  return {e.add(quantizes ? "QuantizeLinear" : "DequantizeLinear",
                {e.name(x.operand(0), order), parameter(x.operand(1)), parameter(x.operand(2))},
                attributes),
          order};
}

std::optional<Tensor> spelled_out(Value x) {
  const Tensor* tensor = plain_constant(beneath_broadcast(x));
  if (tensor == nullptr || !static_extents(x.shape())) return std::nullopt;
  return x.as<Broadcast>() != nullptr ? evaluate_op(x.node().op, {{*tensor}}, {})[0] : *tensor;
}

}  // namespace quench::onnx
