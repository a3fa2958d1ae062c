// Array expressions on Values, with numpy's rules for broadcasting.
#pragma once

#include "ir/builder.h"

namespace quench {

// ---- Views ----

Value reshape(Value x, Shape shape);
Value transpose(Value x, Extents permutation);
Value slice(Value x, const Slice& range);
// `x` may have fewer axes than `shape`.
Value broadcast_to(Value x, const Shape& shape);
Value swap_last_axes(Value x);
Value move_axis(Value x, int64_t from, int64_t to);
// Of rank 1.
Value flattened(Value x);

// `x` with `size` along `axis`. If the two are not provably equal, that is checked at run time.
Value with_size(Value x, int64_t axis, const Dim& size, std::string_view what_needs_it);

Shape broadcast_shapes(const Builder& b, const Shape& first, const Shape& second);

// ---- Elementwise ----

// A constant with the type and shape of `like`.
Value filled(Value like, double value);
Value cast(Value x, DType dtype);
// In a type for arithmetic on real numbers: f32 for the half types, and f64 for integers.
Value as_real(Value x);
Value map(ScalarOp op, std::span<const Value> operands);
Value map(ScalarOp op, Value x);
Value map(ScalarOp op, Value x, Value y);
Value select(Value condition, Value chosen, Value other);
Value clamp(Value x, double low, double high);

inline Value operator+(Value x, Value y) { return map(ScalarOp::kAdd, x, y); }
inline Value operator-(Value x, Value y) { return map(ScalarOp::kSubtract, x, y); }
inline Value operator*(Value x, Value y) { return map(ScalarOp::kMultiply, x, y); }
inline Value operator/(Value x, Value y) { return map(ScalarOp::kDivide, x, y); }
inline Value operator+(Value x, double y) { return x + filled(x, y); }
inline Value operator*(Value x, double y) { return x * filled(x, y); }
inline Value operator/(Value x, double y) { return x / filled(x, y); }

// ---- Along axes ----

// A size as a value of rank 0.
Value size_value(Builder& b, const Dim& size, DType dtype = DType::kI64);
// Sizes as an i64 vector.
Value sizes_value(Builder& b, const Shape& sizes);

// Applies a row op with `axes` (sorted) joined into its last axis, and puts the axes back: at their
// own sizes, or at 1 if the op leaves one element per row.
Value along_axes(Value x, const Extents& axes, const Op& row_op);

// Over the last axis, which stays with size 1.
Value row_reduce(ScalarOp op, Value x);
Value row_mean(Value x);

Value concat(std::span<const Value> pieces, int64_t axis);
// With zeros.
Value pad(Value x, int64_t axis, const Dim& before, const Dim& after);
Value gather(Value table, Value indices, int64_t axis);

// Dequantize(Quantize(x)), with a scale for each row that is found at run time. `dtype` is u8 or
// e4m3.
Value rounded_by_rows(Value x, DType dtype, bool chain_bounded = false);
// The same to u8, with a zero point for each row too, so that its range fills all 256 levels.
Value rounded_by_row_ranges(Value x);
// The same as rounded_by_rows() to u8, for each block of a GroupedMatMul.
Value rounded_by_blocks(Value x);

// As numpy.matmul: batch axes broadcast, and an operand of rank 1 is a vector.
Value matmul(Value a, Value b);

}  // namespace quench
