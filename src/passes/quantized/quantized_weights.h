// Constant weights that stay quantized while they are rearranged.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace quench {

// Whether `value` is a constant, or the Dequantize of one.
bool is_weights(Value value);

// The operands of a Dequantize. Along each axis, there is one scale or one for each element.
struct QuantizedWeights {
  Tensor values;
  Tensor scales;
  Tensor zero_points;

  static std::optional<QuantizedWeights> of(Value value);

  // After a Reshape, a Transpose or a Slice of known sizes; none after any other op.
  std::optional<QuantizedWeights> viewed(const Op& view) const;
  // Of pieces that are such weights or zeros.
  static std::optional<QuantizedWeights> joined(std::span<const Value> pieces, int64_t axis);

  // A matrix of 8 bits as i8 or e4m3 with a scale for each column, whose zero points are 0 where
  // its values leave room for that. None if scales vary within a column.
  std::optional<QuantizedWeights> by_columns() const;

  Value dequantized(Builder& b) const;
};

}  // namespace quench
