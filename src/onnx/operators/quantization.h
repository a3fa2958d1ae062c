// What the operators of quantized models share.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

// Both broadcast to the shape of what they describe. The zero point has the quantized type.
struct Scaling {
  Value scale;
  Value zero_point;
};

Value quantize(Value x, const Scaling& scaling);
Value dequantize(Value q, const Scaling& scaling);

// The node's input `index` as a zero point for `q`; zero if it is left out.
Value zero_point_input(const OnnxNode& node, size_t index, Value q);

// Of the inputs from `first` on, which are a tensor, its scale and its zero point. Vectors of those
// lie along `axis`.
Value dequantized_input(const OnnxNode& node, size_t first, int64_t axis = -1);

// `y` at the scale of input `first` and the zero point after it, or else at zero of that type.
Value quantized_result(const OnnxNode& node, size_t first, Value y, DType dtype);

// The range of all of `x` and of zero, as u8.
Scaling dynamic_scaling(Value x);

// What a cast to e4m3 takes if it is not to saturate.
Value with_nan_beyond_e4m3(Value x);

// The same numbers less 128 as i8, or plus 128 as u8. Fails unless `x` has bytes.
Value as_bytes_of(DType dtype, Value x);

// The exact i32 product of a - a_zero_point and b - b_zero_point.
Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point);

}  // namespace quench::onnx
