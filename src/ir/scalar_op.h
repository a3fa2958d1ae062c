// The operations that Map applies to single elements, and Reduce to runs of them.
#pragma once

#include <optional>
#include <string_view>

#include "quench/tensor.h"

namespace quench {

// scalar_op.cpp has one row for each, in this order.
enum class ScalarOp : uint8_t {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRemainder,
  kPower,
  kMin,
  kMax,
  kPrelu,
  kNegate,
  kAbs,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kErf,
  kTanh,
  kSigmoid,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kFloor,
  kCeil,
  kRound,
  kEqual,
  kLess,
  kLessEqual,
  kIsNan,
  kAnd,
  kOr,
  kNot,
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,
  kSelect,
};

// result[i] = op(operands[0][i], operands[1][i], ...) for i below `count`.
using MapFunction = void (*)(const void* const* operands, void* result, int64_t count);

struct ScalarInfo {
  // Select's first operand is a boolean; all other operands of an op share one type.
  enum class Result { kSameType, kBool };

  ScalarOp op;
  std::string_view name;
  int arity;
  Result result;
  // The op's definition, for operands of one type. Null where the op does not take that type.
  MapFunction (*function)(DType dtype);
};

const ScalarInfo& info(ScalarOp op);
std::optional<ScalarOp> scalar_op_named(std::string_view name);

// Folds `count` elements with kAdd, kMultiply, kMin or kMax; no elements give the op's identity.
// Float sums and products are taken in double. Null for other ops and for booleans.
using ReduceFunction = void (*)(const void* elements, void* result, int64_t count);
ReduceFunction reduce_function(ScalarOp op, DType dtype);

}  // namespace quench
