#include "passes/pack_weights.h"

#include <map>

#include "ir/rebuild.h"

namespace quench {
namespace {

class Packer {
 public:
  explicit Packer(const WeightLayout& layout_of) : layout_of_(layout_of) {}

  Value translate(Builder& b, const Node& node, std::span<const Value> operands) {
    std::vector<Value> stored;
    for (const Value operand : operands) {
      const bool is_weights = node.as<MatMul>() != nullptr && stored.size() == 1;
      // A Dequantize is left alone until its user shows whether it gives weights.
      const bool is_quantized = node.as<Dequantize>() != nullptr && stored.empty();
      stored.push_back(is_quantized ? operand : store(operand, is_weights));
    }
    return b.add(node.op, stored);
  }

  Value store(Value value, bool is_weights) {
    Builder& b = value.builder();
    if (value.as<Dequantize>() != nullptr) {
      return b.add(value.node().op,
                   {store(value.operand(0), is_weights), value.operand(1), value.operand(2)});
    }
    const auto* constant = value.as<Const>();
    if (constant == nullptr) return value;
    const Extents shape = evaluate(value.shape(), {});
    const Layout layout =
        is_weights && shape.size() == 2 ? layout_of_(value.dtype(), shape) : Layout();
    if (layout == constant->layout) return value;
    Value& repacked = repacked_[{value.id(), layout.empty()}];
    if (!repacked) {
      repacked =
          b.add(Const{pack(constant->plain(), layout), layout, layout.empty() ? Extents() : shape});
    }
    return repacked;
  }

 private:
  const WeightLayout& layout_of_;
  // Layers may share weights.
  std::map<std::pair<ValueId, bool>, Value> repacked_;
};

}  // namespace

Graph pack_weights(const Graph& graph, const WeightLayout& layout_of) {
  Packer packer(layout_of);
  return rebuild(
      graph,
      [&](Builder& b, const Node& node, std::span<const Value> operands) {
        return packer.translate(b, node, operands);
      },
      [&](const GraphOutput& /*output*/, Value value) { return packer.store(value, false); });
}

}  // namespace quench
