// Matrix products, determinants, and the gates of feed-forward layers.
#include <cmath>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

// Half types are rounded once, after scales and biases.
Value operand_of(const OnnxNode& node, size_t index) {
  return is_float(node.input(index).dtype()) ? float_input(node, index) : node.input(index);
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
  const Value product = product_of(operand(0, "transA"), operand(1, "transB"));
  const bool is_whole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const DType dtype = is_float(product.dtype()) || is_whole ? product.dtype() : DType::kF64;
  Value result = cast(product, dtype) * alpha;
  if (node.has_input(2) && beta != 0) {
    result = result + broadcast_to(cast(node.input(2), dtype) * beta, result.shape());
  }
  return cast(result, product.dtype());
}

// One product with all groups, from which each row takes its own. Gathering the weights instead
// would copy a matrix for each row.
Value grouped_mat_mul(Builder& b, const OnnxNode& node) {
  const Value x = operand_of(node, 0);
  const Value given = operand_of(node, 1);
  need_rank(x, 2);
  need_rank(given, 3);
  need_rank(node.input(2), 2);
  const Value weights = move_axis(given, node.integer("transB", 0) != 0 ? 2 : 1, 0);
  const Dim groups = weights.dim(1);
  const Dim width = weights.dim(2);
  Value all = product_of(x, reshape(weights, {weights.dim(0), groups * width}));
  if (node.has_input(3)) {
    all = all + reshape(shaped_as(operand_of(node, 3), {groups, width}, "the bias"), {all.dim(1)});
  }
  const Value chosen = with_size(as_indices(node.input(2)), 0, x.dim(0), "the choice of groups");
  const Value rows =
      positions(b, x.dim(0), 0, 2) * size_value(b, groups) + within(chosen, 0, groups - 1);
  return cast(gather(reshape(all, {x.dim(0) * groups, width}), rows, 0), node.input(0).dtype());
}

Value det(Builder& b, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  need_rank(x, std::max(x.rank(), 2));
  const Value square = with_size(x, x.rank() - 1, x.dim(-2), "a square matrix");
  return cast(b.add(Host{"determinant"}, {square}), node.input(0).dtype());
}

Value gated_by(const OnnxNode& node, Value gate) {
  const Value linear = shaped_as(float_input(node, 1), gate.shape(), "the gated input");
  return cast(gate * linear, node.input(0).dtype());
}

Value swiglu(Builder& /*b*/, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  return gated_by(node, x * map(ScalarOp::kSigmoid, x * node.real("alpha", 1)));
}

Value geglu(Builder& b, const OnnxNode& node) {
  const bool tanh_form = choice_of(node, "approximate", {"none", "tanh"}) == 1;
  return gated_by(node, b.add(Gelu{tanh_form}, {float_input(node, 0)}));
}

}  // namespace

std::vector<Operator> product_operators() {
  return {
      {"Det", det},        {"GeGLU", geglu},   {"Gemm", gemm}, {"GroupedMatMul", grouped_mat_mul},
      {"MatMul", mat_mul}, {"SwiGLU", swiglu},
  };
}

}  // namespace quench::onnx
