// Tensors of 8 bits with one constant scale.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace quench {

// The numbers (q - zero_point) * scale, for all q of a type.
struct Grid {
  DType dtype = DType::kU8;
  double scale = 1;
  double zero_point = 0;

  // None unless the type has 8 bits, and the scale is a positive f32 of full precision.
  static std::optional<Grid> checked(DType dtype, std::optional<double> scale,
                                     std::optional<double> zero_point);
  // Of a Quantize or a Dequantize with one constant scale.
  static std::optional<Grid> of(Value value);

  // The same numbers, through u8 in place of i8.
  Grid as_unsigned() const;

  Value quantize(Value x) const;
  Value dequantize(Value q) const;

  // How many of its first operands `value` only picks elements from, in a way that bytes of this
  // type allow too. None if it computes.
  size_t picked_operands(Value value) const;

  bool operator==(const Grid&) const = default;
};

std::vector<Value> operands_of(Value value);

}  // namespace quench
