#include "ir/match.h"

#include <cstring>

#include "base/arrays.h"

namespace quench {

Value beneath_views(Value value) {
  return {value.builder(), value.builder().graph().beneath_views(value.id())};
}

Value beneath_broadcast(Value value) {
  return value.as<Broadcast>() != nullptr ? value.operand(0) : value;
}

const Tensor* plain_constant(Value value) {
  const auto* constant = value.as<Const>();
  return constant != nullptr && constant->layout.empty() ? &constant->stored : nullptr;
}

std::optional<double> uniform_value(Value value) {
  const Tensor* tensor = plain_constant(beneath_views(value));
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  const size_t width = size_of(tensor->dtype());
  if (std::memcmp(tensor->data(), tensor->data() + width, tensor->byte_size() - width) != 0) {
    return std::nullopt;
  }
  double number = 0;
  converter(tensor->dtype(), DType::kF64)(tensor->data(), &number, 1);
  return number;
}

std::optional<std::vector<Dim>> dims_in(Value value) {
  constexpr int64_t kMostDims = 256;
  if (const auto* from_dims = value.as<FromDims>()) return from_dims->values;
  const std::optional<Extents> shape = static_extents(value.shape());
  if (is_float(value.dtype()) || !shape || product(value.shape()).constant() > kMostDims) {
    return std::nullopt;
  }
  if (const Tensor* tensor = plain_constant(value)) return to_shape(to_integers(*tensor));
  if (value.as<Broadcast>() == nullptr) return std::nullopt;
  const Tensor* repeated = plain_constant(value.operand(0));
  if (repeated == nullptr) return std::nullopt;
  Extents strides = dense_strides(repeated->shape());
  for (int axis = 0; axis < repeated->rank(); ++axis) {
    if (repeated->shape()[axis] == 1) strides[axis] = 0;
  }
  return to_shape(to_integers(strided_copy(*repeated, *shape, strides)));
}

std::optional<Tensor> constant_per_column(Value value) {
  const Tensor* tensor = plain_constant(beneath_broadcast(value));
  if (tensor == nullptr || tensor->rank() == 0 || !value.dim(-1).is_constant() ||
      tensor->size() != tensor->shape().back()) {
    return std::nullopt;
  }
  return strided_copy(*tensor, {value.dim(-1).constant()}, {{tensor->size() == 1 ? 0 : 1}});
}

bool same_but_for_ones(const Shape& a, const Shape& b) {
  Shape left = a;
  Shape right = b;
  std::erase(left, Dim(1));
  std::erase(right, Dim(1));
  return left == right;
}

}  // namespace quench
