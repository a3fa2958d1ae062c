#include "ir/fold.h"

#include <algorithm>
#include <numeric>

#include "base/arrays.h"
#include "base/checked.h"
#include "base/source_pages.h"
#include "ir/evaluate.h"
#include "ir/float_sizes.h"
#include "ir/match.h"
#include "ir/symbols.h"

namespace quench {
namespace {

using Operands = std::span<const Value>;

// A result of this many elements is worth folding even if it is larger than its operands.
constexpr int64_t kSmallResult = 1 << 16;

bool is_known(const Shape& shape) { return static_extents(shape).has_value(); }

bool has_known_attributes(const Op& op) {
  Symbols symbols;
  collect_symbols(op, symbols);
  return symbols.empty();
}

Value fold_constants(Builder& b, const Op& op, Operands operands, const Type& type) {
  if (is_any<Broadcast, Window, Dequantize>(op)) return {};
  int64_t stored = 0;
  int64_t largest = product(type.shape).constant();
  for (const Value operand : operands) {
    const Tensor* tensor = plain_constant(beneath_broadcast(operand));
    if (tensor == nullptr || !is_known(operand.shape())) return {};
    stored += tensor->size();
    largest = std::max(largest, product(operand.shape()).constant());
  }
  if (largest > std::max(stored, kSmallResult)) return {};
  std::vector<Tensor> tensors;
  for (const Value operand : operands) {
    const Tensor& tensor = *plain_constant(beneath_broadcast(operand));
    const bool repeated = operand.as<Broadcast>() != nullptr;
    tensors.push_back(repeated ? evaluate_op(operand.node().op, {{tensor}}, {})[0] : tensor);
  }
  const Tensor result = evaluate_op(op, tensors, {})[0];
  std::ranges::for_each(tensors, release_pages);
  return b.constant(result);
}

// Rounds towards zero, if the divisor's sign is known.
std::optional<Dim> quotient(const Dim& a, const Dim& b) {
  if (const auto whole = b.is_constant() && b != 0 ? exact_div(a, b) : std::nullopt) return whole;
  if (provably_at_most(b, -1)) return quotient(-a, -b);
  if (!provably_at_most(0, b)) return std::nullopt;
  return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

std::optional<Dim> remainder(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  const std::optional<Dim> whole = quotient(a, b);
  return whole ? std::optional(a - *whole * b) : std::nullopt;
}

// As the scalar op does on integers. Truth values are 0 and 1.
std::optional<Dim> formula(ScalarOp op, std::span<const Dim> x) {
  using enum ScalarOp;
  const auto less = [](const Dim& a, const Dim& b) { return min(max(b - a, 0), 1); };
  // clang-format off
  switch (op) {
    case kAdd: return x[0] + x[1];
    case kSubtract: return x[0] - x[1];
    case kMultiply: return x[0] * x[1];
    case kAnd: case kMin: return min(x[0], x[1]);
    case kOr: case kMax: return max(x[0], x[1]);
    case kNegate: return -x[0];
    case kAbs: return max(x[0], -x[0]);
    case kNot: return 1 - x[0];
    case kLess: return less(x[0], x[1]);
    case kLessEqual: return 1 - less(x[1], x[0]);
    case kEqual: return 1 - less(x[0], x[1]) - less(x[1], x[0]);
    case kSelect: return x[0] * x[1] + (1 - x[0]) * x[2];
    case kDivide: return quotient(x[0], x[1]);
    case kRemainder: return remainder(x[0], x[1]);
    default: break;
  }
  // clang-format on
  return std::nullopt;
}

// What overflows as a Dim, or grows too long for one, can still be computed in the run.
std::optional<Dim> apply_to_dims(ScalarOp op, std::span<const Dim> x) {
  try {
    return formula(op, x);
  } catch (const Error&) {
    return std::nullopt;
  }
}

using DimLists = std::vector<std::vector<Dim>>;

std::optional<std::vector<Dim>> map_dims(ScalarOp op, const DimLists& operands) {
  std::vector<Dim> results;
  for (size_t i = 0; i < operands[0].size(); ++i) {
    std::vector<Dim> elements;
    for (const std::vector<Dim>& operand : operands) elements.push_back(operand[i]);
    const std::optional<Dim> result = apply_to_dims(op, elements);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

// An op that only moves elements is evaluated on their positions.
std::optional<std::vector<Dim>> move_dims(const Op& op, Operands operands, const DimLists& lists) {
  std::vector<Dim> pool;
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < operands.size(); ++i) {
    std::optional<Extents> elements = Extents(lists[i].size());
    std::iota(elements->begin(), elements->end(), std::ssize(pool));
    if (i == 1 && is_any<Gather>(op)) elements = static_extents(lists[i]);
    if (!elements) return std::nullopt;
    tensors.push_back(integer_tensor_of(DType::kI64, evaluate(operands[i].shape(), {}), *elements));
    pool.insert(pool.end(), lists[i].begin(), lists[i].end());
  }
  std::vector<Dim> results;
  for (const int64_t position : to_integers(evaluate_op(op, tensors, {})[0])) {
    results.push_back(pool[position]);
  }
  return results;
}

std::optional<std::vector<Dim>> compute_dims(const Op& op, Operands operands,
                                             const DimLists& lists) {
  if (const auto* map = std::get_if<Map>(&op)) return map_dims(map->op, lists);
  if (is_view(op) || is_any<Concat, Gather>(op)) return move_dims(op, operands, lists);
  if (const auto* cast = std::get_if<Cast>(&op)) {
    if (cast->dtype == DType::kI64 || cast->dtype == DType::kI32) return lists[0];
  }
  const auto* reduce = std::get_if<Reduce>(&op);
  if (reduce == nullptr || operands[0].dim(-1) != std::ssize(lists[0]) || lists[0].empty()) {
    return std::nullopt;
  }
  std::optional<Dim> result = lists[0][0];
  for (const Dim& next : std::span(lists[0]).subspan(1)) {
    result = apply_to_dims(reduce->op, {{*result, next}});
    if (!result) return std::nullopt;
  }
  return std::vector{*result};
}

Value fold_dims(Builder& b, const Op& op, Operands operands, const Type& type) {
  constexpr int64_t kMostDims = 256;
  const auto is_symbolic = [](Value operand) { return operand.as<FromDims>() != nullptr; };
  if (std::none_of(operands.begin(), operands.end(), is_symbolic) ||
      product(type.shape).constant() > kMostDims) {
    return {};
  }
  DimLists lists;
  for (const Value operand : operands) {
    std::optional<std::vector<Dim>> dims = dims_in(operand);
    if (!dims) return {};
    lists.push_back(std::move(*dims));
  }
  std::optional<std::vector<Dim>> results = compute_dims(op, operands, lists);
  return results ? b.from_dims(type.dtype, evaluate(type.shape, {}), std::move(*results)) : Value();
}

}  // namespace

Value fold(Builder& b, const Op& op, Operands operands, const Type& type) {
  const bool is_copy = is_any<Map>(op) && std::get<Map>(op).op == ScalarOp::kCopy;
  if (is_any<Const, FromDims>(op) || is_copy || !is_known(type.shape) ||
      !has_known_attributes(op)) {
    return {};
  }
  if (const Value folded = fold_constants(b, op, operands, type)) return folded;
  if (is_any<Cast>(op) && (type.dtype == DType::kI64 || type.dtype == DType::kI32)) {
    if (std::optional<std::vector<Dim>> sizes = truncated_sizes(operands[0]))
      return b.from_dims(type.dtype, evaluate(type.shape, {}), std::move(*sizes));
  }
  return fold_dims(b, op, operands, type);
}

}  // namespace quench
