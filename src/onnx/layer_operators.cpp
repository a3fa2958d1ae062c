// Products and attention.
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// The graph's own MatMul gives u8 by i8 another meaning than ONNX's would have.
Value product_of(Value a, Value b) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorCode::kInvalidModel, "it multiplies {} by {}", name_of(a.dtype()),
         name_of(b.dtype()));
  }
  return matmul(a, b);
}

Value mat_mul(Builder& /*b*/, const OnnxNode& node) {
  return product_of(node.input(0), node.input(1));
}

Value gemm(Builder& /*b*/, const OnnxNode& node) {
  const auto operand = [&](size_t index, std::string_view transposed) {
    const Value x = node.input(index);
    return node.integer(transposed, 0) != 0 && x.rank() > 1 ? swap_last_axes(x) : x;
  };
  need_rank(node.input(1), 2);
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  if (!is_float(node.input(0).dtype()) &&
      (alpha != std::trunc(alpha) || beta != std::trunc(beta))) {
    fail(ErrorCode::kUnsupported, "a product of integers must have a whole alpha and beta");
  }
  const Value result = product_of(operand(0, "transA"), operand(1, "transB")) * alpha;
  if (!node.has_input(2) || beta == 0) return result;
  return result + broadcast_to(node.input(2) * beta, result.shape());
}

// As [batch, heads, tokens, head size].
Value by_head(const OnnxNode& node, size_t index, std::string_view heads_attribute) {
  const Value x = node.input(index);
  if (x.rank() == 4) return x;
  need_rank(x, 3);
  const int64_t heads = node.integer(heads_attribute);
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}),
                   {0, 2, 1, 3});
}

// Each key or value head serves a run of neighbouring query heads.
Value repeat_heads(Value x, const Dim& heads) {
  const Value grouped = reshape(x, {x.dim(0), x.dim(1), 1, x.dim(2), x.dim(3)});
  Shape shape = grouped.shape();
  shape[2] = floor_div(heads, x.dim(1));
  return reshape(broadcast_to(grouped, shape), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

// Spelled out, like an exporter's attention; recognition makes one node of it again.
Value attention(Builder& b, const OnnxNode& node) {
  if (node.has_input(4) || node.has_input(5) || node.has_input(6) || node.has_output(1) ||
      node.has_output(2) || node.has_output(3)) {
    fail(ErrorCode::kUnsupported,
         "past, present, key lengths and the scores as an output are not supported");
  }
  if (node.integer("left_window_size", -1) != -1 || node.integer("right_window_size", -1) != -1) {
    fail(ErrorCode::kUnsupported, "attention windows are not supported");
  }
  const Value q = by_head(node, 0, "q_num_heads");
  const Value k = repeat_heads(by_head(node, 1, "kv_num_heads"), q.dim(1));
  const Value v = repeat_heads(by_head(node, 2, "kv_num_heads"), q.dim(1));
  Value scores = product_of(q, swap_last_axes(k));
  scores = node.has("scale") ? scores * node.real("scale")
                             : scores / map(kSqrt, size_value(b, q.dim(3), q.dtype()));
  if (const double cap = node.real("softcap", 0); cap != 0) scores = map(kTanh, scores / cap) * cap;

  const Value zero = b.scalar(q.dtype(), 0);
  const Value never = b.scalar(q.dtype(), -std::numeric_limits<double>::infinity());
  Value mask = node.has_input(3) ? node.input(3) : zero;
  if (mask.dtype() == DType::kBool) mask = select(mask, zero, never);
  if (node.integer("is_causal", 0) != 0) {
    const Value query = reshape(b.add(Iota{q.dim(2)}), {q.dim(2), 1});
    mask = select(map(kLessEqual, b.add(Iota{k.dim(2)}), query), mask, never);
  }
  Value weights = b.add(Softmax{}, {scores + broadcast_to(cast(mask, q.dtype()), scores.shape())});
  if (mask != zero) weights = select(map(kIsNan, weights), zero, weights);
  const Value result = matmul(weights, cast(v, q.dtype()));
  if (node.input(0).rank() == 4) return result;
  return reshape(transpose(result, {0, 2, 1, 3}), {q.dim(0), q.dim(2), q.dim(1) * v.dim(3)});
}

}  // namespace

std::vector<Operator> layer_operators() {
  return {
      {"Attention", attention},
      {"Gemm", gemm},
      {"MatMul", mat_mul},
  };
}

}  // namespace quench::onnx
