#include "ir/float_sizes.h"

#include <bit>
#include <cmath>

#include "base/arrays.h"
#include "ir/match.h"

namespace quench {
namespace {

constexpr int64_t kMostElements = 16;
constexpr int64_t kLargestDenominator = 1024;
constexpr int kMostNodes = 64;

struct Fraction {
  Dim numerator;
  int64_t denominator = 1;

  // Otherwise a float holds it only nearly, which is still enough to round it to a whole number.
  bool is_exact() const { return std::has_single_bit(static_cast<uint64_t>(denominator)); }
};

std::optional<Fraction> fraction_of(double value) {
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (scaled == std::trunc(scaled) && std::abs(scaled) < 0x1p16)
      return Fraction{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

std::optional<Fraction> combine(ScalarOp op, const Fraction& a, const Fraction& b) {
  using enum ScalarOp;
  if (op == kFloor) return Fraction{floor_div(a.numerator, a.denominator)};
  if (op == kCeil) return Fraction{-floor_div(-a.numerator, a.denominator)};
  if (!a.is_exact() || !b.is_exact()) return std::nullopt;
  const Dim left = a.numerator * b.denominator;
  const Dim right = b.numerator * a.denominator;
  const int64_t common = a.denominator * b.denominator;
  if (op == kAdd) return Fraction{left + right, common};
  if (op == kSubtract) return Fraction{left - right, common};
  if (op == kMin) return Fraction{min(left, right), common};
  if (op == kMax) return Fraction{max(left, right), common};
  if (op == kMultiply) return Fraction{a.numerator * b.numerator, common};
  if (op == kDivide && right.is_constant() && right.constant() > 0)
    return Fraction{left, right.constant()};
  return std::nullopt;
}

class Tracer {
 public:
  // Of the element with that row-major index.
  std::optional<Fraction> trace(Value value, int64_t index) {
    const bool is_narrow = is_half(value.dtype());
    if (++visited_ > kMostNodes || is_narrow || !static_extents(value.shape())) return std::nullopt;
    if (const auto dims = dims_in(value)) return Fraction{(*dims)[index]};
    if (!is_float(value.dtype())) return std::nullopt;
    if (const std::optional<double> uniform = uniform_value(value)) return fraction_of(*uniform);
    if (const Tensor* tensor = plain_constant(value); tensor && tensor->size() <= kMostElements)
      return fraction_of(to_doubles(*tensor)[index]);
    if (is_any<Cast, Reshape>(value.node().op)) return trace(value.operand(0), index);
    if (value.as<Map>() != nullptr) return trace_map(value, index);
    if (value.as<Broadcast>() != nullptr && product(value.operand(0).shape()) == 1)
      return trace(value.operand(0), 0);
    return value.rank() == 1 ? trace_list(value, index) : std::nullopt;
  }

 private:
  std::optional<Fraction> trace_map(Value value, int64_t index) {
    const std::optional<Fraction> a = trace(value.operand(0), index);
    const auto b = a && value.node().inputs.size() == 2 ? trace(value.operand(1), index) : a;
    if (!a || !b) return std::nullopt;
    std::optional<Fraction> result = combine(value.as<Map>()->op, *a, *b);
    return result && result->denominator <= kLargestDenominator ? result : std::nullopt;
  }

  std::optional<Fraction> trace_list(Value value, int64_t index) {
    if (const auto* range = value.as<Slice>()) {
      const Dim position = range->start + range->step * index;
      return position.is_constant() ? trace(value.operand(0), position.constant()) : std::nullopt;
    }
    for (size_t i = 0; value.as<Concat>() != nullptr && i < value.node().inputs.size(); ++i) {
      const Value piece = value.operand(i);
      if (!piece.dim(0).is_constant()) break;
      if (index < piece.dim(0).constant()) return trace(piece, index);
      index -= piece.dim(0).constant();
    }
    return std::nullopt;
  }

  int visited_ = 0;
};

std::optional<Dim> truncated(Value floats, int64_t index) {
  const std::optional<Fraction> element = Tracer().trace(floats, index);
  if (!element) return std::nullopt;
  const auto& [numerator, denominator] = *element;
  if (denominator == 1) return numerator;
  return floor_div(max(numerator, 0), denominator) - floor_div(max(-numerator, 0), denominator);
}

}  // namespace

std::optional<std::vector<Dim>> truncated_sizes(Value floats) {
  const Dim count = product(floats.shape());
  if (!is_float(floats.dtype()) || !count.is_constant() || count.constant() > kMostElements)
    return std::nullopt;
  std::vector<Dim> sizes;
  try {
    for (int64_t index = 0; index < count.constant(); ++index) {
      const std::optional<Dim> size = truncated(floats, index);
      if (!size) return std::nullopt;
      sizes.push_back(*size);
    }
  } catch (const Error&) {
    // What overflows as a Dim can still be computed in the run.
    return std::nullopt;
  }
  return sizes;
}

}  // namespace quench
