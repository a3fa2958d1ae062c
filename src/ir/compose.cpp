#include "ir/compose.h"

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/fail.h"

namespace quench {
namespace {

Extents all_axes(int rank) {
  Extents axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape with_rank(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// A constant is the better of two equal sizes to carry on with, and a symbol the next best.
Dim simpler_size(const Dim& a, const Dim& b) {
  return b.is_constant() || (!a.is_constant() && b.symbol_name() != nullptr) ? b : a;
}

}  // namespace

Value reshape(Value x, Shape shape) { return x.builder().add(Reshape{std::move(shape)}, {x}); }

Value transpose(Value x, Extents permutation) {
  return x.builder().add(Transpose{std::move(permutation)}, {x});
}

Value slice(Value x, const Slice& range) { return x.builder().add(range, {x}); }

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.shape().size() > shape.size()) {
    fail(ErrorCode::kInvalidModel, "the shape {} cannot be broadcast to {}", to_string(x.shape()),
         to_string(shape));
  }
  return x.builder().add(Broadcast{shape}, {reshape(x, with_rank(x.shape(), shape.size()))});
}

Value swap_last_axes(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Value move_axis(Value x, int64_t from, int64_t to) {
  Extents order = all_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }

Value with_size(Value x, int64_t axis, const Dim& size, std::string_view what_needs_it) {
  if (x.dim(axis) == size) return x;
  x.builder().require({Check::Relation::kEqual, x.dim(axis), size,
                       fmt::format("{} needs size {} along axis {} of the shape {}", what_needs_it,
                                   to_string(size), axis, to_string(x.shape()))});
  Shape shape = x.shape();
  shape[axis] = size;
  return reshape(x, shape);
}

Shape broadcast_shapes(const Builder& b, const Shape& first, const Shape& second) {
  Shape shape = with_rank(first, second.size());
  const Shape other = with_rank(second, first.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = b.broadcast_size(shape[axis], other[axis]);
  }
  return shape;
}

Value filled(Value like, double value) {
  return broadcast_to(like.builder().scalar(like.dtype(), value), like.shape());
}

Value cast(Value x, DType dtype) { return x.builder().add(Cast{dtype}, {x}); }

Value as_real(Value x) {
  if (!is_float(x.dtype())) return cast(x, DType::kF64);
  return is_half(x.dtype()) ? cast(x, DType::kF32) : x;
}

Value map(ScalarOp op, std::span<const Value> operands) {
  Builder& b = operands[0].builder();
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(b, shape, operand.shape());
  std::vector<Value> expanded;
  for (const Value operand : operands) expanded.push_back(broadcast_to(operand, shape));
  return b.add(Map{op}, expanded);
}

Value map(ScalarOp op, Value x) { return x.builder().add(Map{op}, {x}); }

Value map(ScalarOp op, Value x, Value y) { return map(op, std::vector{x, y}); }

Value select(Value condition, Value chosen, Value other) {
  return map(ScalarOp::kSelect, std::vector{condition, chosen, other});
}

Value clamp(Value x, double low, double high) {
  return map(ScalarOp::kMin, map(ScalarOp::kMax, x, filled(x, low)), filled(x, high));
}

Value size_value(Builder& b, const Dim& size, DType dtype) {
  return cast(b.from_dims(DType::kI64, {}, {size}), dtype);
}

Value sizes_value(Builder& b, const Shape& sizes) {
  return b.from_dims(DType::kI64, {std::ssize(sizes)}, sizes);
}

Value along_axes(Value x, const Extents& axes, const Op& row_op) {
  Extents order = all_axes(x.rank());
  const auto kept_end = std::stable_partition(order.begin(), order.end(), [&](int64_t axis) {
    return !std::binary_search(axes.begin(), axes.end(), axis);
  });
  const auto kept = static_cast<size_t>(kept_end - order.begin());
  const Value moved = transpose(x, order);
  Shape shape = moved.shape();
  Shape rows(shape.begin(), shape.begin() + static_cast<int64_t>(kept));
  rows.push_back(product(std::span(shape).subspan(kept)));
  const Value result = x.builder().add(row_op, {reshape(moved, rows)});
  if (result.shape() != rows) std::fill(shape.begin() + static_cast<int64_t>(kept), shape.end(), 1);

  Extents inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return transpose(reshape(result, shape), inverse);
}

Value row_reduce(ScalarOp op, Value x) { return x.builder().add(Reduce{op}, {x}); }

Value row_mean(Value x) {
  return row_reduce(ScalarOp::kAdd, x) / size_value(x.builder(), x.dim(-1), x.dtype());
}

Value concat(std::span<const Value> pieces, int64_t axis) {
  Shape shape = pieces[0].shape();
  for (const Value piece : pieces) {
    if (piece.shape().size() != shape.size()) {
      fail(ErrorCode::kInvalidModel, "the shapes {} and {} cannot be joined",
           to_string(pieces[0].shape()), to_string(piece.shape()));
    }
    for (int i = 0; i < piece.rank(); ++i) shape[i] = simpler_size(shape[i], piece.dim(i));
  }
  std::vector<Value> matched;
  for (Value piece : pieces) {
    for (int i = 0; i < piece.rank(); ++i) {
      if (i != axis) piece = with_size(piece, i, shape[i], "joining");
    }
    matched.push_back(piece);
  }
  return pieces[0].builder().add(Concat{axis}, matched);
}

Value pad(Value x, int64_t axis, const Dim& before, const Dim& after) {
  const auto zeros = [&](const Dim& size) {
    Shape shape = x.shape();
    shape[axis] = size;
    return broadcast_to(x.builder().scalar(x.dtype(), 0), shape);
  };
  return concat({{zeros(before), x, zeros(after)}}, axis);
}

Value gather(Value table, Value indices, int64_t axis) {
  return table.builder().add(Gather{axis}, {table, cast(indices, DType::kI64)});
}

namespace {

Value rounded_with(Value x, Value scales, Value zero_points) {
  Builder& b = x.builder();
  Extents blocks(x.rank(), 1);
  blocks.back() = 0;
  return b.add(Dequantize{blocks},
               {b.add(Quantize{blocks}, {x, scales, zero_points}), scales, zero_points});
}

}  // namespace

Value rounded_by_row_ranges(Value x) {
  using enum ScalarOp;
  Builder& b = x.builder();
  const Value zero = b.scalar(x.dtype(), 0);
  const Value low = map(kMin, row_reduce(kMin, x), zero);
  const Value scales = b.add(RowScale{.limit = UINT8_MAX}, {map(kMax, x, zero) - low});
  return rounded_with(x, scales, cast(map(kRound, map(kNegate, low) / scales), DType::kU8));
}

Value rounded_by_rows(Value x, DType dtype, bool chain_bounded) {
  Builder& b = x.builder();
  const bool is_integer = dtype == DType::kU8;
  const Value scales = b.add(RowScale{chain_bounded, is_integer ? 127 : Float8::kLargest}, {x});
  return rounded_with(x, scales,
                      broadcast_to(b.scalar(dtype, is_integer ? 128 : 0), scales.shape()));
}

Value rounded_by_blocks(Value x) {
  Shape shape = x.shape();
  shape.back() = floor_div(shape.back(), GroupedMatMul::kBlock);
  shape.emplace_back(GroupedMatMul::kBlock);
  return reshape(rounded_by_rows(reshape(x, shape), DType::kU8), x.shape());
}

Value matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) {
    fail(ErrorCode::kInvalidModel, "a product needs arrays, but has the shapes {} and {}",
         to_string(a.shape()), to_string(b.shape()));
  }
  if (a.rank() == 1 || b.rank() == 1) {
    const bool row = a.rank() == 1;
    const Value result =
        row ? matmul(reshape(a, {1, a.dim(0)}), b) : matmul(a, reshape(b, {b.dim(0), 1}));
    Shape shape = result.shape();
    shape.erase(shape.end() - (row && b.rank() > 1 ? 2 : 1));
    return reshape(result, shape);
  }
  const Dim depth = simpler_size(a.dim(-1), b.dim(-2));
  const std::string what =
      "the product of " + to_string(a.shape()) + " and " + to_string(b.shape());
  a = with_size(a, a.rank() - 1, depth, what);
  b = with_size(b, b.rank() - 2, depth, what);

  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shapes(a.builder(), batch_of(a), batch_of(b));
  const auto batched = [&](Value x) {
    Shape shape = batch;
    shape.insert(shape.end(), {x.dim(-2), x.dim(-1)});
    return broadcast_to(x, shape);
  };
  const bool shared = product(batch_of(b)) == 1;
  return a.builder().add(MatMul{},
                         {batched(a), shared ? reshape(b, {depth, b.dim(-1)}) : batched(b)});
}

}  // namespace quench
