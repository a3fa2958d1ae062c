#include "passes/quantized/quantized_weights.h"

#include <algorithm>
#include <utility>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/compose.h"
#include "ir/evaluate.h"
#include "ir/match.h"
#include "ir/symbols.h"

namespace quench {
namespace {

Tensor applied(const Op& op, const Tensor& x) { return evaluate_op(op, {{x}}, {})[0]; }

Tensor repeated(const Tensor& x, const Extents& shape) {
  return x.shape() == shape ? x : applied(Broadcast{to_shape(shape)}, x);
}

// With size 1 along each axis along which it does not vary.
Tensor shrunk(Tensor x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) continue;
    const Tensor first = applied(Slice{axis, 0, 1}, x);
    if (identical(repeated(first, x.shape()), x)) x = first;
  }
  return x;
}

// Parameters of a tensor that goes from one shape to another. They are spelled out only along the
// axes that they may vary along.
Tensor reshaped(const Tensor& parameters, const Extents& from, const Extents& to) {
  if (parameters.size() == 1) return parameters.reshaped(Extents(to.size(), 1));
  Extents spelled = from;
  int64_t outer = 1;
  int64_t inner = 1;
  for (size_t i = 0; parameters.shape()[i] == 1; ++i) outer *= std::exchange(spelled[i], 1);
  for (size_t i = from.size() - 1; parameters.shape()[i] == 1; --i)
    inner *= std::exchange(spelled[i], 1);
  Extents shape = to;
  for (size_t i = 0; outer % shape[i] == 0; ++i) outer /= std::exchange(shape[i], 1);
  for (size_t i = to.size() - 1; inner % shape[i] == 0; --i) inner /= std::exchange(shape[i], 1);
  const int64_t middle = element_count(spelled);
  const Tensor run = repeated(parameters, spelled).reshaped({1, middle, 1});
  return shrunk(repeated(run, {outer, middle, inner}).reshaped(shape));
}

Tensor viewed_parameters(const Op& view, const Tensor& parameters, const Extents& shape) {
  if (const auto* reshaping = std::get_if<Reshape>(&view))
    return reshaped(parameters, shape, evaluate(reshaping->shape, {}));
  const auto* run = std::get_if<Slice>(&view);
  return run != nullptr && parameters.shape()[run->axis] == 1 ? parameters
                                                              : applied(view, parameters);
}

// The shape that both broadcast to.
Extents covering(Extents shape, const Extents& other) {
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = std::max(shape[i], other[i]);
  return shape;
}

Tensor joined_parameters(std::span<const QuantizedWeights> pieces, Tensor QuantizedWeights::* which,
                         int axis) {
  Extents shape = (pieces[0].*which).shape();
  for (const QuantizedWeights& piece : pieces) shape = covering(shape, (piece.*which).shape());
  std::vector<Tensor> parts;
  for (const QuantizedWeights& piece : pieces) {
    shape[axis] = piece.values.shape()[axis];
    parts.push_back(repeated(piece.*which, shape));
  }
  return shrunk(concatenate(parts, axis));
}

// Subtracts each column's zero point, if that leaves i8; and else just what makes it i8.
void centre(QuantizedWeights& weights) {
  const int offset = weights.values.dtype() == DType::kU8 ? -INT8_MIN : 0;
  const int64_t columns = weights.values.shape()[1];
  const auto number = [&](uint8_t byte) { return offset != 0 ? byte : static_cast<int8_t>(byte); };
  Extents zero_points = to_integers(weights.zero_points);
  Extents shifts = zero_points;
  const std::span<const uint8_t> bytes = weights.values.elements<uint8_t>();
  for (int64_t i = 0; i < std::ssize(bytes); ++i) {
    const int64_t centred = number(bytes[i]) - zero_points[i % columns];
    if (centred < INT8_MIN || centred > INT8_MAX) shifts[i % columns] = offset;
  }
  Tensor values(DType::kI8, weights.values.shape());
  const std::span<int8_t> shifted = values.mutable_elements<int8_t>();
  for (int64_t i = 0; i < std::ssize(bytes); ++i)
    shifted[i] = static_cast<int8_t>(number(bytes[i]) - shifts[i % columns]);
  for (int64_t i = 0; i < columns; ++i) zero_points[i] -= shifts[i];
  weights.values = values;
  weights.zero_points = integer_tensor_of(DType::kI8, {1, columns}, zero_points);
}

}  // namespace

bool is_weights(Value value) {
  return plain_constant(value.as<Dequantize>() != nullptr ? value.operand(0) : value) != nullptr;
}

std::optional<QuantizedWeights> QuantizedWeights::of(Value value) {
  const auto* op = value.as<Dequantize>();
  if (op == nullptr || !is_weights(value) || value.dtype() != DType::kF32 ||
      product(value.shape()) == 0 ||
      std::ranges::any_of(op->blocks, [](int64_t block) { return block > 1; })) {
    return std::nullopt;
  }
  const Tensor* scales = plain_constant(beneath_broadcast(value.operand(1)));
  const Tensor* zero_points = plain_constant(beneath_broadcast(value.operand(2)));
  if (scales == nullptr || zero_points == nullptr) return std::nullopt;
  return QuantizedWeights{*plain_constant(value.operand(0)), *scales, *zero_points};
}

std::optional<QuantizedWeights> QuantizedWeights::viewed(const Op& view) const {
  Symbols symbols;
  collect_symbols(view, symbols);
  if (!is_any<Reshape, Transpose, Slice>(view) || !symbols.empty()) return std::nullopt;
  const Tensor moved = applied(view, values);
  if (moved.size() == 0) return std::nullopt;
  return QuantizedWeights{moved, viewed_parameters(view, scales, values.shape()),
                          viewed_parameters(view, zero_points, values.shape())};
}

std::optional<QuantizedWeights> QuantizedWeights::joined(std::span<const Value> pieces,
                                                         int64_t axis) {
  const auto first = std::ranges::find_if(pieces, [](Value x) { return of(x).has_value(); });
  if (first == pieces.end()) return std::nullopt;
  // Zeros take the parameters of that piece's edge.
  const QuantizedWeights edge = *of(*first)->viewed(Slice{axis, 0, 1});
  std::vector<QuantizedWeights> parts;
  std::vector<Tensor> values;
  for (const Value piece : pieces) {
    std::optional<QuantizedWeights> part = of(piece);
    const std::optional<Extents> shape = static_extents(piece.shape());
    if (shape && uniform_value(piece) == 0)
      part = {repeated(edge.zero_points, *shape), edge.scales, edge.zero_points};
    if (!part || part->values.dtype() != edge.values.dtype()) return std::nullopt;
    parts.push_back(*part);
    values.push_back(part->values);
  }
  const auto along = static_cast<int>(axis);
  return QuantizedWeights{concatenate(values, along),
                          joined_parameters(parts, &QuantizedWeights::scales, along),
                          joined_parameters(parts, &QuantizedWeights::zero_points, along)};
}

std::optional<QuantizedWeights> QuantizedWeights::by_columns() const {
  QuantizedWeights result = {values, shrunk(scales), shrunk(zero_points)};
  if (values.rank() != 2 || size_of(values.dtype()) != 1 || result.scales.shape()[0] != 1 ||
      result.zero_points.shape()[0] != 1) {
    return std::nullopt;
  }
  const bool is_centred =
      values.dtype() != DType::kU8 && to_doubles(result.zero_points) == std::vector{0.0};
  if (!is_centred && values.dtype() == DType::kE4M3) return std::nullopt;
  const Extents row = {1, values.shape()[1]};
  result.scales = repeated(result.scales, row);
  result.zero_points = repeated(result.zero_points, row);
  if (!is_centred) centre(result);
  return result;
}

Value QuantizedWeights::dequantized(Builder& b) const {
  const Shape shape = to_shape(covering(scales.shape(), zero_points.shape()));
  Dequantize op;
  for (const Dim& size : shape) op.blocks.push_back(size == 1 ? 0 : 1);
  return b.add(op, {b.constant(values), b.constant(repeated(scales, evaluate(shape, {}))),
                    broadcast_to(b.constant(shrunk(zero_points)), shape)});
}

}  // namespace quench
