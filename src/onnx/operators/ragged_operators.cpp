// The operator into which quench's own torch.compile backend turns attention on jagged tensors.
#include "ir/compose.h"
#include "onnx/arguments.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

// (q [R, H, D], k, v, offsets) -> [R, H, E]
Value ragged_attention(Builder& b, const OnnxNode& node) {
  std::vector<Value> operands;
  for (size_t i = 0; i < 3; ++i) {
    need_rank(node.input(i), 3);
    const Value x =
        with_size(cast(node.input(i), DType::kF32), 0, node.input(0).dim(0), "attention");
    operands.push_back(transpose(reshape(x, {1, x.dim(0), x.dim(1), x.dim(2)}), {0, 2, 1, 3}));
  }
  operands.push_back(cast(node.input(3), DType::kI64));
  const Value y = b.add(
      RaggedAttention{{.scale = node.real("scale")}, node.integer("is_causal", 0) != 0}, operands);
  return cast(reshape(y, {y.dim(1), y.dim(2), y.dim(3)}), node.input(0).dtype());
}

}  // namespace

std::vector<Operator> ragged_operators() { return {{"quench.RaggedAttention", ragged_attention}}; }

}  // namespace quench::onnx
