#include "cpu/widen_operands.h"

#include "base/arrays.h"
#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/rebuild.h"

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

Value in_f32(Builder& b, const Node& node, std::span<const Value> operands) {
  const auto* product = node.as<MatMul>();
  const auto* conv = node.as<Conv>();
  const bool sums_in_f32 =
      (product != nullptr && product->summing.in_f32) || (conv != nullptr && conv->summing.in_f32);
  const bool attends = is_any<Attention, RaggedAttention>(node.op);
  if (!sums_in_f32 && !((attends || is_any<Pool>(node.op)) && is_narrow_float(operands[0].dtype())))
    return {};
  if (product != nullptr && operands[1].as<Const>() != nullptr && operands[1].rank() == 2)
    return b.add(node.op, {widened(operands[0]), operands[1]});
  std::vector<Value> wide;
  for (const Value operand : operands) {
    // Attention widens its keys and values itself, a head at a time.
    const bool stays =
        attends && (wide.size() == 1 || wide.size() == 2 || !is_float(operand.dtype()));
    wide.push_back(stays ? operand : widened(operand));
  }
  if (conv != nullptr) return b.add(Conv{conv->sliding, conv->groups}, wide);
  return product != nullptr ? b.add(MatMul{}, wide)
                            : cast(b.add(node.op, wide), operands[0].dtype());
}

}  // namespace

Graph widen_operands(const Graph& graph) { return rebuild(graph, in_f32); }

}  // namespace quench::cpu
