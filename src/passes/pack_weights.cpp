#include "passes/pack_weights.h"

#include "base/arrays.h"
#include "base/tensor_pool.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/nibble_weights.h"
#include "ir/rebuild.h"
#include "ir/windows.h"

namespace quench {
namespace {

bool takes_panels(const Op& op, std::span<const Value> operands) {
  const auto* conv = std::get_if<Conv>(&op);
  // Only bytes that meet unsigned ones have microkernels.
  if (!is_any<MatMul, Conv>(op) || operands[0].dtype() == DType::kI8) return false;
  return conv == nullptr || !is_depthwise(*conv, operands[0].shape(), operands[1].shape());
}

// The constants that products take as weights.
std::vector<bool> find_weights(const Graph& graph) {
  std::vector<bool> is_weights(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.as<MatMul>() == nullptr || graph.type(node.inputs[0]).dtype == DType::kI8) continue;
    const Node& maker = graph.producer(node.inputs[1]);
    is_weights[maker.as<Dequantize>() != nullptr ? maker.inputs[0] : node.inputs[1]] = true;
  }
  return is_weights;
}

class Packer {
 public:
  Packer(const Graph& graph, const WeightLayout& layout_of)
      : layout_of_(layout_of), is_weights_(find_weights(graph)) {}

  Value translate(Builder& b, const Node& node, std::span<const Value> operands) {
    // Their operands are left alone until a user shows whether they give weights.
    if (node.as<Dequantize>() != nullptr) return {};
    if (node.as<Cast>() != nullptr && operands[0].as<Const>() != nullptr) return {};
    if (node.as<GroupedMatMul>() != nullptr) {
      return b.add(node.op,
                   {store(operands[0], false), laid_out(operands[1], nibble_panels),
                    laid_out(operands[2], group_panels), laid_out(operands[3], group_panels)});
    }
    if (node.as<MatMul>() != nullptr && is_nibble_weights(operands[1]))
      return b.add(node.op, {store(operands[0], false), in_nibbles(operands[1])});
    std::vector<Value> stored;
    for (const Value operand : operands) {
      const bool is_tied = stored.empty() && is_weights_[node.inputs[0]] &&
                           node.as<Gather>() != nullptr && node.as<Gather>()->axis == 1 &&
                           operand.as<Const>() != nullptr;
      stored.push_back(
          store(operand, is_tied || (stored.size() == 1 && takes_panels(node.op, operands))));
    }
    return b.add(node.op, stored);
  }

  Value store(Value value, bool is_weights) {
    if (value.as<Dequantize>() != nullptr) {
      return value.builder().add(
          value.node().op, {store(value.operand(0), is_weights), store(value.operand(1), false),
                            store(value.operand(2), false)});
    }
    if (value.as<Cast>() != nullptr && value.operand(0).as<Const>() != nullptr)
      return cast(store(value.operand(0), false), value.dtype());
    return laid_out(value, [&](const Extents& shape) {
      return is_weights && shape.size() == 2 ? layout_of_(value.dtype(), shape) : Layout();
    });
  }

 private:
  // Scales are kept as f16 where that loses nothing.
  Value in_nibbles(Value weights) {
    Builder& b = weights.builder();
    Value scales = weights.operand(1);
    if (const Tensor* wide = plain_constant(scales)) {
      const Tensor narrow = cast(*wide, DType::kF16);
      if (identical(cast(narrow, DType::kF32), *wide)) scales = b.constant(narrow);
    }
    return b.add(weights.node().op, {laid_out(weights.operand(0), nibble_panels),
                                     cast(laid_out(scales, group_panels), DType::kF32),
                                     laid_out(weights.operand(2), group_panels)});
  }

  Value laid_out(Value value, const std::function<Layout(const Extents&)>& layout_for) {
    const auto* constant = value.as<Const>();
    if (constant == nullptr) return value;
    const Extents shape = evaluate(value.shape(), {});
    const Layout layout = layout_for(shape);
    if (layout == constant->layout) return value;
    // The builder merges constants at one address.
    return value.builder().add(Const{repacked_.first_like(pack(constant->plain(), layout)), layout,
                                     layout.empty() ? Extents() : shape});
  }

  const WeightLayout& layout_of_;
  std::vector<bool> is_weights_;
  // Layers may share weights, of which each has by now a transposed copy of its own.
  TensorPool repacked_;
};

}  // namespace

Graph pack_weights(Graph graph, const WeightLayout& layout_of) {
  Packer packer(graph, layout_of);
  return rebuild_consuming(
      graph,
      [&](Builder& b, const Node& node, std::span<const Value> operands) {
        return packer.translate(b, node, operands);
      },
      [&](const GraphOutput& /*output*/, Value value) { return packer.store(value, false); });
}

}  // namespace quench
