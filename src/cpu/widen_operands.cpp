#include "cpu/widen_operands.h"

#include "base/arrays.h"
#include "base/dtype.h"
#include "cpu/windows/geometry.h"
#include "ir/compose.h"
#include "ir/rebuild.h"
#include "ir/windows.h"

namespace quench::cpu {
namespace {

Value widened(Value value) {
  if (value.dtype() == DType::kF32) return value;
  Builder& b = value.builder();
  if (const auto* constant = value.as<Const>())
    return b.constant(cast(constant->plain(), DType::kF32));
  if (!is_view(value.node().op) && value.as<Concat>() == nullptr) return cast(value, DType::kF32);
  const Node& node = value.node();
  std::vector<Value> operands;
  for (const ValueId input : node.inputs) operands.push_back(widened({b, input}));
  return b.add(node.op, operands);
}

bool takes_pairs(const Node& node, std::span<const Value> operands) {
  if (operands[0].dtype() != DType::kBF16 || operands[1].dtype() != DType::kBF16 ||
      operands[1].as<Const>() == nullptr || operands[1].rank() != 2) {
    return false;
  }
  const auto* conv = node.as<Conv>();
  return conv == nullptr || (conv->sliding.kernel.size() < kAxes &&
                             !is_depthwise(*conv, operands[0].shape(), operands[1].shape()));
}

Value in_f32(Builder& b, const Node& node, std::span<const Value> operands, bool has_pairs) {
  const auto* product = node.as<MatMul>();
  const auto* conv = node.as<Conv>();
  const bool sums_in_f32 =
      (product != nullptr && product->summing.in_f32) || (conv != nullptr && conv->summing.in_f32);
  const bool attends = is_attention(node.op);
  if (!sums_in_f32 && !((attends || is_any<Pool>(node.op)) && is_narrow_float(operands[0].dtype())))
    return {};
  if (sums_in_f32 && has_pairs && takes_pairs(node, operands)) return {};
  if (product != nullptr && operands[1].as<Const>() != nullptr && operands[1].rank() == 2)
    return b.add(node.op, {widened(operands[0]), operands[1]});
  std::vector<Value> wide;
  for (const Value operand : operands) {
    const bool is_read_narrow = wide.size() < 3 && (!wide.empty() || is_half(operand.dtype()));
    const bool stays = attends && (is_read_narrow || !is_float(operand.dtype()));
    wide.push_back(stays ? operand : widened(operand));
  }
  if (conv != nullptr) return b.add(Conv{conv->sliding, conv->groups}, wide);
  return product != nullptr ? b.add(MatMul{}, wide)
                            : cast(b.add(node.op, wide), operands[0].dtype());
}

}  // namespace

Graph widen_operands(const Graph& graph, bool has_pairs) {
  return rebuild(graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
    return in_f32(b, node, operands, has_pairs);
  });
}

}  // namespace quench::cpu
