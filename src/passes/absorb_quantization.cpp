#include "passes/absorb_quantization.h"

#include <algorithm>

#include "ir/compose.h"
#include "ir/decompose.h"
#include "ir/match.h"
#include "ir/rebuild.h"

namespace quench {
namespace {

bool is_by_rows(const Extents& blocks) {
  return !blocks.empty() && blocks.back() == 0 &&
         std::all_of(blocks.begin(), blocks.end() - 1, [](int64_t block) { return block == 1; });
}

// Whether `value` is dequantized from `dtype` at `zero_point`, with scales that are constant along
// `depth_axis` and not shared in blocks along any other.
bool is_dequantized(Value value, DType dtype, double zero_point, int depth_axis) {
  const auto* op = value.as<Dequantize>();
  return op != nullptr && value.dtype() == DType::kF32 && value.operand(0).dtype() == dtype &&
         uniform_value(value.operand(2)) == zero_point && op->blocks[depth_axis] == 0 &&
         std::ranges::max(op->blocks) <= 1;
}

bool is_chain_bounded(Value q) {
  if (q.as<Quantize>() == nullptr || !is_by_rows(q.as<Quantize>()->blocks)) return false;
  const Value scale = q.operand(1);
  return scale.as<RowScale>() != nullptr && scale.as<RowScale>()->chain_bounded &&
         scale.operand(0) == q.operand(0) && uniform_value(q.operand(2)) == 128;
}

Value integer_product(Value a, Value w) {
  if (w.rank() != 2 || !is_dequantized(a, DType::kU8, 128, a.rank() - 1) ||
      !is_dequantized(w, DType::kI8, 0, 0)) {
    return {};
  }
  const Value sums =
      a.builder().add(MatMul{is_chain_bounded(a.operand(0))}, {a.operand(0), w.operand(0)});
  return cast(sums, DType::kF32) * a.operand(1) * w.operand(1);
}

}  // namespace

Graph absorb_quantization(const Graph& graph) {
  const Graph absorbed =
      rebuild(graph, [](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
        return node.as<MatMul>() != nullptr ? integer_product(operands[0], operands[1]) : Value();
      });
  return rebuild(absorbed, [](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
    const auto* quantize = node.as<Quantize>();
    const bool stays = quantize != nullptr && is_by_rows(quantize->blocks) &&
                       operands[0].dtype() == DType::kF32 && operands[2].dtype() == DType::kU8;
    return is_any<Quantize, Dequantize>(node.op) && !stays ? decompose(node.op, operands) : Value();
  });
}

}  // namespace quench
