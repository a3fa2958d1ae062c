#include "onnx/operators/quantization.h"

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "onnx/arguments.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

template <class Kind>
Value scaled(Value x, const Scaling& scaling) {
  Builder& b = x.builder();
  Shape shape =
      broadcast_shapes(b, broadcast_shapes(b, scaling.scale.shape(), scaling.zero_point.shape()),
                       Shape(x.rank(), 1));
  if (std::ssize(shape) != x.rank()) {
    fail(ErrorCode::kInvalidModel, "scales of the shape {} do not fit the shape {}",
         to_string(shape), to_string(x.shape()));
  }
  Kind op;
  for (int axis = 0; axis < x.rank(); ++axis) {
    op.blocks.push_back(shape[axis] == 1 ? 0 : 1);
    if (shape[axis] != 1) shape[axis] = x.dim(axis);
  }
  return b.add(op,
               {x, broadcast_to(scaling.scale, shape), broadcast_to(scaling.zero_point, shape)});
}

// The 8-bit factor of a product.
class Factor {
 public:
  Factor(Value x, bool is_left) : x_(x), is_left_(is_left) {
    if (x.rank() == 0) need_rank(x, 1);
    if (x.rank() == 1) x_ = reshape(x, is_left ? Shape{1, x.dim(0)} : Shape{x.dim(0), 1});
  }

  // In the type that the graph's MatMul takes on this side, which sees the numbers centered().
  Value bytes() const { return as_bytes_of(is_left_ ? DType::kU8 : DType::kI8, x_); }

  Value sums() const { return along_axes(centered(x_), {depth_axis()}, Reduce{kAdd}); }
  const Dim& depth() const { return x_.dim(depth_axis()); }

  // From one number, or one for each row or column: centered, and in the shape of sums().
  Value zero_points(Value given) const {
    if (is_left_ && given.rank() == 1) given = reshape(given, {given.dim(0), 1});
    Shape shape = x_.shape();
    shape[depth_axis()] = 1;
    return centered(broadcast_to(given, shape));
  }

 private:
  // As i32 from -128 to 127.
  Value centered(Value x) const {
    return cast(x, DType::kI32) + (x_.dtype() == DType::kU8 ? -128 : 0);
  }

  int64_t depth_axis() const { return x_.rank() - (is_left_ ? 1 : 2); }

  Value x_;
  bool is_left_;
};

}  // namespace

Value quantize(Value x, const Scaling& scaling) { return scaled<Quantize>(x, scaling); }

Value dequantize(Value q, const Scaling& scaling) { return scaled<Dequantize>(q, scaling); }

Value zero_point_input(const OnnxNode& node, size_t index, Value q) {
  if (!node.has_input(index)) return q.builder().scalar(q.dtype(), 0);
  if (node.input(index).dtype() != q.dtype()) {
    fail(ErrorCode::kInvalidModel, "its zero point is {}, but must be {}",
         name_of(node.input(index).dtype()), name_of(q.dtype()));
  }
  return node.input(index);
}

Value dequantized_input(const OnnxNode& node, size_t first, int64_t axis) {
  const Value q = node.input(first);
  const auto placed = [&](Value given) {
    if (product(given.shape()) == 1) return reshape(given, {});
    if (given.rank() != 1) return given;
    Shape shape(q.rank() - resolve_axis(axis, q.rank()), 1);
    shape[0] = given.dim(0);
    return reshape(given, shape);
  };
  return dequantize(
      q, {placed(as_real(node.input(first + 1))), placed(zero_point_input(node, first + 2, q))});
}

Value quantized_result(const OnnxNode& node, size_t first, Value y, DType dtype) {
  const Value zero_point =
      node.has_input(first + 1) ? scalar_input(node, first + 1) : y.builder().scalar(dtype, 0);
  return quantize(y, {cast(scalar_input(node, first), y.dtype()), zero_point});
}

Scaling dynamic_scaling(Value x) {
  const Value zero = x.builder().scalar(x.dtype(), 0);
  const auto extreme = [&](ScalarOp op) {
    // Row by row first, which threads can share.
    const Value rows = x.rank() > 1 ? row_reduce(op, x) : x;
    return map(op, reshape(row_reduce(op, flattened(rows)), {}), zero);
  };
  const Value range = extreme(kMax) - extreme(kMin);
  const Value scale = select(map(kEqual, range, zero), filled(zero, 1), range / 255);
  return {scale, cast(map(kRound, zero - extreme(kMin) / scale), DType::kU8)};
}

Value with_nan_beyond_e4m3(Value x) {
  // Half a step past the largest number, where a tie still rounds down.
  constexpr double kReach = Float8::kLargest + 16;
  return select(map(kLessEqual, map(kAbs, x), filled(x, kReach)), x, filled(x, NAN));
}

Value as_bytes_of(DType dtype, Value x) {
  if (x.dtype() != DType::kU8 && x.dtype() != DType::kI8)
    fail(ErrorCode::kInvalidModel, "it needs arrays of bytes, but has {}", to_string(x.type()));
  if (x.dtype() == dtype) return x;
  return cast(map(kBitXor, cast(x, DType::kU8), x.builder().scalar(DType::kU8, 128)), dtype);
}

// The sum of (a - za)(b - zb) is that of ab, less za sum(b) and zb (sum(a) - depth za).
Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  const Factor left(a, true);
  const Factor right(b, false);
  const Value za = left.zero_points(a_zero_point);
  const Value zb = right.zero_points(b_zero_point);
  // Made first, so that the product's epilogue can read it.
  Value by_row;
  if (uniform_value(zb) != 0)
    by_row = left.sums() - za * size_value(a.builder(), left.depth(), DType::kI32);
  const Value by_column = za * right.sums();
  Value sums = matmul(left.bytes(), right.bytes()) - by_column;
  if (by_row) sums = sums - zb * by_row;
  // Without the axes that stood in for those of vectors.
  Shape shape = sums.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(sums, shape);
}

}  // namespace quench::onnx
