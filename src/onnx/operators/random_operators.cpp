// Operators that draw random numbers.
#include <numbers>

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// In f64, from 0 up to but not including 1.
Value uniform(Builder& b, const OnnxNode& node, const Shape& shape) {
  Host op = {"uniform", shape};
  if (node.has("seed")) op.reals = {node.real("seed")};
  return b.add(std::move(op));
}

DType result_type(const OnnxNode& node, DType fallback) {
  return node.has("dtype") ? dtype_of(node.integer("dtype")) : fallback;
}

// The operators whose names end in "Like" take the shape and type from their input.
Type drawn_type(const OnnxNode& node) {
  if (node.has_input(0)) return {result_type(node, node.input(0).dtype()), node.input(0).shape()};
  return {result_type(node, DType::kF32), to_shape(node.integers("shape", {}))};
}

Value random_uniform(Builder& b, const OnnxNode& node) {
  const Type type = drawn_type(node);
  const double low = node.real("low", 0);
  return cast(uniform(b, node, type.shape) * (node.real("high", 1) - low) + low, type.dtype);
}

// By Box and Muller's transform of two uniform numbers.
Value random_normal(Builder& b, const OnnxNode& node) {
  const Type type = drawn_type(node);
  const Dim count = product(type.shape);
  const Value draws = uniform(b, node, {2 * count});
  const DType dtype = type.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  const Value positive = cast(slice(draws, {0, 0, count}) * -1 + 1, dtype);
  const Value angle = cast(slice(draws, {0, count, count}), dtype) * (2 * std::numbers::pi);
  const Value normal = map(kSqrt, map(kLog, positive) * -2) * map(kCos, angle);
  return reshape(cast(normal * node.real("scale", 1) + node.real("mean", 0), type.dtype),
                 type.shape);
}

Value bernoulli(Builder& b, const OnnxNode& node) {
  const Type type = drawn_type(node);
  return cast(map(kLess, uniform(b, node, type.shape), cast(node.input(0), DType::kF64)),
              type.dtype);
}

// A draw falls in the class that follows those whose running share it has passed.
Value multinomial(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  need_rank(x, 2);
  b.require({Check::Relation::kAtMost, 1, x.dim(1), "it has no classes to draw from"});
  const Value shares = b.add(Softmax{}, {cast(x, DType::kF64)});
  const Value running =
      reshape(b.add(Host{"cumulative_sum", {0, 0}}, {shares}), {x.dim(0), 1, x.dim(1)});
  const Dim samples = node.integer("sample_size", 1);
  const Value draws =
      uniform(b, node, {x.dim(0), samples, 1}) * slice(running, {2, x.dim(1) - 1, 1});
  const Value passed = map(kLessEqual, slice(running, {2, 0, x.dim(1) - 1}), draws);
  return reshape(row_reduce(kAdd, cast(passed, result_type(node, DType::kI32))),
                 {x.dim(0), samples});
}

Results dropout(Builder& b, const OnnxNode& node) {
  const Value x = node.input(0);
  const DType mask_type = node.opset() < 10 ? x.dtype() : DType::kBool;
  const Value none = b.scalar(DType::kF64, 0);
  Value ratio = none;
  if (node.has_input(2)) {
    const Value given = node.has_input(1) ? cast(scalar_input(node, 1), DType::kF64) : none + 0.5;
    ratio = select(scalar_input(node, 2), given, none);
  }
  if (uniform_value(ratio) == 0) {
    return std::vector{x, broadcast_to(b.scalar(mask_type, 1), x.shape())};
  }
  const Value is_valid = map(kAnd, map(kLessEqual, none, ratio), map(kLess, ratio, none + 1));
  b.require({Check::Relation::kEqual, sizes_in(is_valid)[0], 1,
             "its ratio must be at least 0 and less than 1"});
  const Value kept = map(kLessEqual, ratio, uniform(b, node, x.shape()));
  const Value scale = cast(cast(kept, DType::kF64) / (ratio * -1 + 1), as_real(x).dtype());
  return std::vector{cast(as_real(x) * scale, x.dtype()), kept};
}

}  // namespace

std::vector<Operator> random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", random_normal},
      {"RandomNormalLike", random_normal},
      {"RandomUniform", random_uniform},
      {"RandomUniformLike", random_uniform},
  };
}

}  // namespace quench::onnx
