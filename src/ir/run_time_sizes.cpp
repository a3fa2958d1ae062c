#include "ir/run_time_sizes.h"

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

constexpr int64_t kMostElements = 4096;

Shape read_sizes(Value list) {
  return list.builder().read_sizes(map(ScalarOp::kMin, list, filled(list, kLargestRunTimeSize)));
}

Shape read_integers(Value list) {
  const Value bounded = clamp(list, -kLargestRunTimeSize, kLargestRunTimeSize);
  const Value both = concat({{bounded, map(ScalarOp::kNegate, bounded)}}, 0);
  const Shape parts = list.builder().read_sizes(map(ScalarOp::kMax, both, filled(both, 0)));
  Shape integers(parts.size() / 2);
  for (size_t i = 0; i < integers.size(); ++i) integers[i] = parts[i] - parts[i + integers.size()];
  return integers;
}

// Looks through the nodes that only list elements, so that the known among them stay known, and one
// element gets one symbol wherever it is listed.
Shape elements_of(Value value, Shape (*read)(Value list), int depth = 0) {
  constexpr int kDeepest = 8;
  if (std::optional<std::vector<Dim>> known = dims_in(value)) return std::move(*known);
  const Dim count = product(value.shape());
  if (is_float(value.dtype()) || !count.is_constant() || count.constant() > kMostElements) {
    fail(ErrorCode::kUnsupported,
         "sizes must be a fixed number of integers, at most {}, but are {}", kMostElements,
         to_string(value.type()));
  }
  if (count == 0) return {};
  const bool only_lists =
      value.as<Reshape>() != nullptr || (value.as<Concat>() != nullptr && value.rank() == 1);
  Shape elements;
  for (size_t i = 0; only_lists && depth < kDeepest && i < value.node().inputs.size(); ++i) {
    if (!static_extents(value.operand(i).shape())) break;
    std::ranges::copy(elements_of(value.operand(i), read, depth + 1), std::back_inserter(elements));
  }
  if (count == std::ssize(elements)) return elements;
  const Value list = reshape(cast(value, DType::kI64), {count});
  if (const Tensor* constant = plain_constant(list)) return to_shape(constant->elements<int64_t>());
  return read(list);
}

}  // namespace

Shape sizes_in(Value value) { return elements_of(value, read_sizes); }

std::vector<Dim> integers_in(Value value) {
  const bool may_be_negative = value.dtype() != DType::kBool;
  return elements_of(value, may_be_negative ? read_integers : read_sizes);
}

}  // namespace quench
