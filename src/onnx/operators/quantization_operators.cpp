// The standard operators of quantized models, but for convolutions.

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"
#include "onnx/operators/quantization.h"

namespace quench::onnx {
namespace {

// The type that an attribute names, where 0 names none.
DType type_attribute(const OnnxNode& node, std::string_view attribute, DType fallback) {
  const int64_t number = node.integer(attribute, 0);
  return number == 0 ? fallback : dtype_of(number);
}

// Quantize or Dequantize, with the scales along the node's axis or in its blocks.
template <class Kind>
Value along_axis(const OnnxNode& node, Value x, const Scaling& scaling) {
  Kind op = {Extents(x.rank(), 0)};
  Shape shape(x.rank(), 1);
  const int64_t block = node.integer("block_size", 0);
  if (block < 0) fail(ErrorCode::kInvalidModel, "its block size is {}", block);
  if (product(scaling.scale.shape()) != 1 || product(scaling.zero_point.shape()) != 1) {
    const int64_t axis = x.rank() == 1 ? 0 : resolve_axis(node.integer("axis", 1), x.rank());
    if (block > 0) {
      op.blocks.assign(x.rank(), 1);
      shape = x.shape();
    }
    op.blocks[axis] = std::max<int64_t>(block, 1);
    shape[axis] = floor_div(x.dim(axis) - 1, op.blocks[axis]) + 1;
  }
  const auto placed = [&](Value given) {
    if (product(given.shape()) == 1) return broadcast_to(reshape(given, {}), shape);
    if (block > 0) return shaped_as(given, shape, "a scale or zero point for each block");
    need_rank(given, 1);
    return reshape(broadcast_to(given, {product(shape)}), shape);
  };
  return x.builder().add(op, {x, placed(scaling.scale), placed(scaling.zero_point)});
}

Value quantize_linear(Builder& b, const OnnxNode& node) {
  const Value scale = node.input(1);
  const Value zero_point = node.has_input(2)
                               ? node.input(2)
                               : b.scalar(type_attribute(node, "output_dtype", DType::kU8), 0);
  const DType precision =
      type_attribute(node, "precision", is_float(scale.dtype()) ? scale.dtype() : DType::kF64);
  const auto rounded = [&](Value x) { return as_real(cast(x, precision)); };
  const Value x = rounded(node.input(0));
  const bool overflows = zero_point.dtype() == DType::kE4M3 && node.integer("saturate", 1) == 0;
  if (!is_half(precision) && !overflows)
    return along_axis<Quantize>(node, x, {rounded(scale), zero_point});

  // The quotient is rounded to a half type first, which can decide a tie.
  const Value ones = broadcast_to(b.scalar(DType::kU8, 1), x.shape());
  const Value steps =
      rounded(x / along_axis<Dequantize>(node, ones, {rounded(scale), b.scalar(DType::kU8, 0)}));
  return along_axis<Quantize>(node, overflows ? with_nan_beyond_e4m3(steps) : steps,
                              {b.scalar(x.dtype(), 1), zero_point});
}

Value dequantize_linear(Builder& /*b*/, const OnnxNode& node) {
  const Value q = node.input(0);
  const DType dtype = type_attribute(node, "output_dtype", node.input(1).dtype());
  const Value scale = node.input(1).dtype() == dtype ? node.input(1) : as_real(node.input(1));
  return cast(along_axis<Dequantize>(node, q, {scale, zero_point_input(node, 2, q)}), dtype);
}

Results dynamic_quantize_linear(Builder& /*b*/, const OnnxNode& node) {
  const Scaling scaling = dynamic_scaling(node.input(0));
  return std::vector{quantize(node.input(0), scaling), scaling.scale, scaling.zero_point};
}

Value mat_mul_integer(Builder& /*b*/, const OnnxNode& node) {
  return integer_product(node.input(0), zero_point_input(node, 2, node.input(0)), node.input(1),
                         zero_point_input(node, 3, node.input(1)));
}

Value q_linear_mat_mul(Builder& /*b*/, const OnnxNode& node) {
  const Value y = matmul(dequantized_input(node, 0, -2), dequantized_input(node, 3));
  return quantized_result(node, 6, y, node.input(0).dtype());
}

}  // namespace

std::vector<Operator> quantization_operators() {
  return {
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", mat_mul_integer},
      {"QLinearMatMul", q_linear_mat_mul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace quench::onnx
