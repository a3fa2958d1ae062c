// Operators of models that are quantized already. They are computed as the standard defines them.

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// A scale or zero point in a shape that broadcasts to that of the node's first input.
Value per_element(Builder& b, const OnnxNode& node, Value parameter) {
  const Value x = node.input(0);
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  const int64_t axis = x.rank() == 1 ? 0 : resolve_axis(node.integer("axis", 1), x.rank());
  const int64_t block = node.integer("block_size", 0);
  if (block < 0) fail(ErrorCode::kInvalidModel, "its block size is {}", block);
  if (block == 0) {
    need_rank(parameter, 1);
    Shape shape(x.rank() - axis, 1);
    shape[0] = x.dim(axis);
    return reshape(broadcast_to(parameter, {x.dim(axis)}), shape);
  }
  Shape blocks = x.shape();
  blocks[axis] = floor_div(x.dim(axis) - 1, block) + 1;
  return gather(shaped_as(parameter, blocks, "a scale or zero point for each block"),
                b.add(Iota{x.dim(axis)}) / size_value(b, block), axis);
}

// The type that an attribute names, where 0 names none.
DType type_attribute(const OnnxNode& node, std::string_view attribute, DType fallback) {
  const int64_t number = node.integer(attribute, 0);
  return number == 0 ? fallback : dtype_of(number);
}

// The cast saturates.
Value round_to_integers(Value x, Value zero_point) {
  if (!is_integer(zero_point.dtype())) {
    fail(ErrorCode::kInvalidModel, "it cannot quantize to {}", name_of(zero_point.dtype()));
  }
  return cast(map(kRound, x) + cast(zero_point, x.dtype()), zero_point.dtype());
}

Value quantize_linear(Builder& b, const OnnxNode& node) {
  const Value scale = per_element(b, node, node.input(1));
  const Value zero_point = node.has_input(2)
                               ? per_element(b, node, node.input(2))
                               : b.scalar(type_attribute(node, "output_dtype", DType::kU8), 0);
  // The quotient is rounded to this type first, which can decide a tie.
  const DType precision =
      type_attribute(node, "precision", is_float(scale.dtype()) ? scale.dtype() : DType::kF64);
  const auto rounded = [&](Value x) { return as_real(cast(x, precision)); };
  return round_to_integers(rounded(rounded(node.input(0)) / rounded(scale)), zero_point);
}

Value dequantize_linear(Builder& b, const OnnxNode& node) {
  const Value scale = as_real(per_element(b, node, node.input(1)));
  Value x = cast(node.input(0), scale.dtype());
  if (node.has_input(2)) x = x - cast(per_element(b, node, node.input(2)), x.dtype());
  return cast(x * scale, type_attribute(node, "output_dtype", node.input(1).dtype()));
}

Results dynamic_quantize_linear(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const Value zero = b.scalar(x.dtype(), 0);
  const auto extreme = [&](ScalarOp op) {
    // Row by row first, which threads can share.
    const Value rows = x.rank() > 1 ? row_reduce(op, x) : x;
    return map(op, reshape(row_reduce(op, flattened(rows)), {}), zero);
  };
  const Value range = extreme(kMax) - extreme(kMin);
  const Value scale = select(map(kEqual, range, zero), filled(zero, 1), range / 255);
  const Value zero_point = cast(map(kRound, zero - extreme(kMin) / scale), DType::kU8);
  return std::vector{round_to_integers(x / scale, zero_point), scale, zero_point};
}

// The 8-bit factor of a product, with the zero point and scale of each of its rows or columns.
class Factor {
 public:
  Factor(Value x, bool is_left) : x_(x), is_left_(is_left) {
    if ((x.dtype() != DType::kU8 && x.dtype() != DType::kI8) || x.rank() == 0) {
      fail(ErrorCode::kInvalidModel, "it needs arrays of bytes, but has {}", to_string(x.type()));
    }
    if (x.rank() == 1) x_ = reshape(x, is_left ? Shape{1, x.dim(0)} : Shape{x.dim(0), 1});
  }

  // In the type that the graph's MatMul takes on this side, which sees the numbers centered().
  Value bytes() const {
    const DType dtype = is_left_ ? DType::kU8 : DType::kI8;
    if (x_.dtype() == dtype) return x_;
    return cast(map(kBitXor, cast(x_, DType::kU8), x_.builder().scalar(DType::kU8, 128)), dtype);
  }

  // As i32 from -128 to 127.
  Value centered(Value x) const {
    return cast(x, DType::kI32) + (x_.dtype() == DType::kU8 ? -128 : 0);
  }

  Value sums() const { return along_axes(centered(x_), {depth_axis()}, Reduce{kAdd}); }
  const Dim& depth() const { return x_.dim(depth_axis()); }

  // An input that has one number, or one for each row or column, in the shape of sums().
  Value parameter(const OnnxNode& node, size_t index) const {
    Value given = node.has_input(index) ? node.input(index) : x_.builder().scalar(x_.dtype(), 0);
    if (is_left_ && given.rank() == 1) given = reshape(given, {given.dim(0), 1});
    Shape shape = x_.shape();
    shape[depth_axis()] = 1;
    return broadcast_to(given, shape);
  }

 private:
  int64_t depth_axis() const { return x_.rank() - (is_left_ ? 1 : 2); }

  Value x_;
  bool is_left_;
};

// The sum of (a - za)(b - zb) is that of ab, less za sum(b) and zb (sum(a) - depth za).
Value integer_product(const Factor& a, Value a_zero_point, const Factor& b, Value b_zero_point) {
  const Value za = a.centered(a_zero_point);
  const Value zb = b.centered(b_zero_point);
  const Value sums = matmul(a.bytes(), b.bytes()) - za * b.sums();
  if (uniform_value(zb) == 0) return sums;
  return sums - zb * (a.sums() - za * size_value(za.builder(), a.depth(), DType::kI32));
}

// Drops the axes that stood in for those of vectors.
Value as_product_of(Value result, Value a, Value b) {
  Shape shape = result.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(result, shape);
}

Value mat_mul_integer(Builder& /*b*/, const OnnxNode& node) {
  const Factor left(node.input(0), true);
  const Factor right(node.input(1), false);
  const Value sums =
      integer_product(left, left.parameter(node, 2), right, right.parameter(node, 3));
  return as_product_of(sums, node.input(0), node.input(1));
}

Value q_linear_mat_mul(Builder& /*b*/, const OnnxNode& node) {
  const Factor left(node.input(0), true);
  const Factor right(node.input(3), false);
  const Value sums =
      integer_product(left, left.parameter(node, 2), right, right.parameter(node, 5));
  const Value scale = as_real(left.parameter(node, 1)) * as_real(right.parameter(node, 4)) /
                      as_real(scalar_input(node, 6));
  const Value result = round_to_integers(cast(sums, scale.dtype()) * scale, scalar_input(node, 7));
  return as_product_of(result, node.input(0), node.input(3));
}

}  // namespace

std::vector<Operator> quantization_operators() {
  return {
      {"DequantizeLinear", dequantize_linear}, {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", mat_mul_integer},      {"QLinearMatMul", q_linear_mat_mul},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace quench::onnx
