#include "ir/scalar_op.h"

#include <array>
#include <concepts>
#include <utility>

#include "base/dtype.h"

namespace quench {
namespace {

// The type that arithmetic on a stored T happens in.
template <class T>
using Computed = std::conditional_t<kIsNarrowFloat<T>, float,
                                    std::conditional_t<std::is_same_v<T, Bool>, bool, T>>;

template <class T>
concept Float = std::floating_point<T>;
template <class T>
concept Number = !std::same_as<T, bool>;
template <class T>
concept Integer = Number<T> && !Float<T>;
template <class T>
concept Truth = std::same_as<T, bool>;

// Integers wrap around rather than overflow.
template <Number T>
auto wrapping(T x) {
  if constexpr (Float<T>) {
    return x;
  } else {
    return static_cast<uint64_t>(x);
  }
}

constexpr auto kAdd = []<Number T>(T a, T b) { return T(wrapping(a) + wrapping(b)); };
constexpr auto kSubtract = []<Number T>(T a, T b) { return T(wrapping(a) - wrapping(b)); };
constexpr auto kMultiply = []<Number T>(T a, T b) { return T(wrapping(a) * wrapping(b)); };
constexpr auto kNegate = []<Number T>(T a) { return T(-wrapping(a)); };
// Both keep a NaN from either side.
constexpr auto kMin = []<Number T>(T a, T b) { return a < b || std::isnan(a) ? a : b; };
constexpr auto kMax = []<Number T>(T a, T b) { return a > b || std::isnan(a) ? a : b; };

// An integer divided by zero gives zero, where the hardware would trap.
constexpr auto kDivide = []<Number T>(T a, T b) {
  if (!Float<T> && b == 0) return T(0);
  return !Float<T> && std::is_signed_v<T> && b == T(-1) ? kNegate(a) : T(a / b);
};

constexpr auto kRemainder = []<Number T>(T a, T b) {
  if constexpr (Float<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? T(0) : T(a % b);
  }
};

constexpr auto kPower = []<Number T>(T base, T exponent) {
  if constexpr (Float<T>) {
    return std::pow(base, exponent);
  } else {
    T result = 1;
    if (std::cmp_less(exponent, 0) && kMultiply(base, base) != 1) return T(0);
    for (uint64_t rest = wrapping(exponent); rest != 0; rest /= 2, base = kMultiply(base, base)) {
      if (rest % 2 == 1) result = kMultiply(result, base);
    }
    return result;
  }
};

constexpr auto kAbs = []<Number T>(T a) { return std::signbit(a) ? kNegate(a) : a; };
constexpr auto kPrelu = []<Number T>(T a, T slope) { return a >= T(0) ? a : kMultiply(a, slope); };

// A count that is negative, or as large as the width, shifts every bit out.
constexpr auto kShiftLeft = []<Integer T>(T a, T count) {
  return wrapping(count) < 8 * sizeof(T) ? T(wrapping(a) << count) : T(0);
};
constexpr auto kShiftRight = []<Integer T>(T a, T count) {
  return wrapping(count) < 8 * sizeof(T) ? T(a >> count) : T(std::cmp_less(a, 0) ? -1 : 0);
};

template <class T>
Computed<T> load(const void* elements, int64_t i) {
  if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<const T*>(elements)[i].byte != 0;
  } else {
    return convert<Computed<T>>(static_cast<const T*>(elements)[i]);
  }
}

template <class T, class Functor, int kArity>
void map_elements(const void* const* operands, void* result, int64_t count) {
  const void* first = operands[0];
  const void* last = operands[kArity - 1];
  const auto compute = [&](int64_t i) {
    if constexpr (kArity == 1) return Functor()(load<T>(first, i));
    if constexpr (kArity == 2) return Functor()(load<T>(first, i), load<T>(last, i));
  };
  using Stored = std::conditional_t<std::is_same_v<decltype(compute(0)), bool>, Bool, T>;
  for (int64_t i = 0; i < count; ++i) static_cast<Stored*>(result)[i] = convert<Stored>(compute(i));
}

// The functor's constraints decide which types the op takes.
template <int kArity, class Functor>
constexpr ScalarInfo row(ScalarOp op, std::string_view name, Functor /*functor*/,
                         ScalarInfo::Result result = ScalarInfo::Result::kSameType) {
  return {
      op, name, kArity, result, [](DType dtype) {
        return visit_dtype(dtype, []<class T>(T) -> MapFunction {
          using C = Computed<T>;
          if constexpr (kArity == 1 ? std::invocable<Functor, C> : std::invocable<Functor, C, C>) {
            return map_elements<T, Functor, kArity>;
          }
          return nullptr;
        });
      }};
}

MapFunction select_function(DType dtype) {
  return visit_width(size_of(dtype), []<class T>(T) -> MapFunction {
    return [](const void* const* operands, void* result, int64_t count) {
      const auto* condition = static_cast<const uint8_t*>(operands[0]);
      const auto* chosen = static_cast<const T*>(operands[1]);
      const auto* other = static_cast<const T*>(operands[2]);
      for (int64_t i = 0; i < count; ++i) {
        static_cast<T*>(result)[i] = condition[i] != 0 ? chosen[i] : other[i];
      }
    };
  });
}

using Op = ScalarOp;
constexpr auto kTest = ScalarInfo::Result::kBool;

constexpr std::array kTable = {
    row<1>(Op::kCopy, "copy", [](auto a) { return a; }),
    row<2>(Op::kAdd, "add", kAdd),
    row<2>(Op::kSubtract, "subtract", kSubtract),
    row<2>(Op::kMultiply, "multiply", kMultiply),
    row<2>(Op::kDivide, "divide", kDivide),
    row<2>(Op::kRemainder, "remainder", kRemainder),
    row<2>(Op::kPower, "power", kPower),
    row<2>(Op::kMin, "min", kMin),
    row<2>(Op::kMax, "max", kMax),
    row<2>(Op::kPrelu, "prelu", kPrelu),
    row<1>(Op::kNegate, "negate", kNegate),
    row<1>(Op::kAbs, "abs", kAbs),
    row<1>(Op::kSqrt, "sqrt", [](Float auto a) { return std::sqrt(a); }),
    row<1>(Op::kExp, "exp", [](Float auto a) { return std::exp(a); }),
    row<1>(Op::kExpm1, "expm1", [](Float auto a) { return std::expm1(a); }),
    row<1>(Op::kLog, "log", [](Float auto a) { return std::log(a); }),
    row<1>(Op::kLog1p, "log1p", [](Float auto a) { return std::log1p(a); }),
    row<1>(Op::kErf, "erf", [](Float auto a) { return std::erf(a); }),
    row<1>(Op::kTanh, "tanh", [](Float auto a) { return std::tanh(a); }),
    row<1>(Op::kSigmoid, "sigmoid", [](Float auto a) { return 1 / (1 + std::exp(-a)); }),
    row<1>(Op::kSin, "sin", [](Float auto a) { return std::sin(a); }),
    row<1>(Op::kCos, "cos", [](Float auto a) { return std::cos(a); }),
    row<1>(Op::kTan, "tan", [](Float auto a) { return std::tan(a); }),
    row<1>(Op::kAsin, "asin", [](Float auto a) { return std::asin(a); }),
    row<1>(Op::kAcos, "acos", [](Float auto a) { return std::acos(a); }),
    row<1>(Op::kAtan, "atan", [](Float auto a) { return std::atan(a); }),
    row<1>(Op::kSinh, "sinh", [](Float auto a) { return std::sinh(a); }),
    row<1>(Op::kCosh, "cosh", [](Float auto a) { return std::cosh(a); }),
    row<1>(Op::kAsinh, "asinh", [](Float auto a) { return std::asinh(a); }),
    row<1>(Op::kAcosh, "acosh", [](Float auto a) { return std::acosh(a); }),
    row<1>(Op::kAtanh, "atanh", [](Float auto a) { return std::atanh(a); }),
    row<1>(Op::kFloor, "floor", [](Float auto a) { return std::floor(a); }),
    row<1>(Op::kCeil, "ceil", [](Float auto a) { return std::ceil(a); }),
    row<1>(Op::kRound, "round", [](Float auto a) { return std::nearbyint(a); }),
    row<2>(
        Op::kEqual, "equal", [](auto a, auto b) { return a == b; }, kTest),
    row<2>(
        Op::kLess, "less", []<Number T>(T a, T b) { return a < b; }, kTest),
    row<2>(
        Op::kLessEqual, "less_equal", []<Number T>(T a, T b) { return a <= b; }, kTest),
    row<1>(
        Op::kIsNan, "is_nan", [](Float auto a) { return std::isnan(a); }, kTest),
    row<2>(Op::kAnd, "and", []<Truth T>(T a, T b) { return a && b; }),
    row<2>(Op::kOr, "or", []<Truth T>(T a, T b) { return a || b; }),
    row<1>(Op::kNot, "not", [](Truth auto a) { return !a; }),
    row<2>(Op::kBitAnd, "bit_and", []<Integer T>(T a, T b) { return T(a & b); }),
    row<2>(Op::kBitOr, "bit_or", []<Integer T>(T a, T b) { return T(a | b); }),
    row<2>(Op::kBitXor, "bit_xor", []<Integer T>(T a, T b) { return T(a ^ b); }),
    row<2>(Op::kShiftLeft, "shift_left", kShiftLeft),
    row<2>(Op::kShiftRight, "shift_right", kShiftRight),
    ScalarInfo{Op::kSelect, "select", 3, ScalarInfo::Result::kSameType, select_function},
};

constexpr bool rows_are_in_order() {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (kTable[i].op != static_cast<Op>(i)) return false;
  }
  return kTable.back().op == Op::kSelect;
}
static_assert(rows_are_in_order());

template <class T, ScalarOp kOp>
void reduce_elements(const void* elements, void* result, int64_t count) {
  using Sum = std::conditional_t<Float<Computed<T>>, double, T>;
  using Limits = std::numeric_limits<Sum>;
  Sum sum = kOp == Op::kMultiply ? 1 : 0;
  if (kOp == Op::kMin) sum = Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (kOp == Op::kMax) sum = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  for (int64_t i = 0; i < count; ++i) {
    const Sum next = load<T>(elements, i);
    if (kOp == Op::kAdd) sum = kAdd(sum, next);
    if (kOp == Op::kMultiply) sum = kMultiply(sum, next);
    if (kOp == Op::kMin) sum = kMin(sum, next);
    if (kOp == Op::kMax) sum = kMax(sum, next);
  }
  *static_cast<T*>(result) = convert<T>(sum);
}

}  // namespace

const ScalarInfo& info(ScalarOp op) { return kTable[static_cast<size_t>(op)]; }

std::optional<ScalarOp> scalar_op_named(std::string_view name) {
  for (const ScalarInfo& entry : kTable) {
    if (entry.name == name) return entry.op;
  }
  return std::nullopt;
}

ReduceFunction reduce_function(ScalarOp op, DType dtype) {
  return visit_dtype(dtype, [op]<class T>(T) -> ReduceFunction {
    if constexpr (!std::is_same_v<T, Bool>) {
      if (op == Op::kAdd) return reduce_elements<T, Op::kAdd>;
      if (op == Op::kMultiply) return reduce_elements<T, Op::kMultiply>;
      if (op == Op::kMin) return reduce_elements<T, Op::kMin>;
      if (op == Op::kMax) return reduce_elements<T, Op::kMax>;
    }
    return nullptr;
  });
}

}  // namespace quench
