#include "passes/pack_weights.h"

#include <map>

#include "base/arrays.h"
#include "base/hash.h"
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

class Packer {
 public:
  explicit Packer(const WeightLayout& layout_of) : layout_of_(layout_of) {}

  Value translate(Builder& b, const Node& node, std::span<const Value> operands) {
    std::vector<Value> stored;
    for (const Value operand : operands) {
      const bool is_weights = stored.size() == 1 && takes_panels(node.op, operands);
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
    const Tensor plain = constant->plain();
    std::vector<std::pair<Tensor, Value>>& alike =
        repacked_[{hash_bytes({plain.data(), plain.byte_size()}), layout.empty()}];
    for (const auto& [other, repacked] : alike) {
      if (identical(other, plain)) return repacked;
    }
    alike.emplace_back(
        plain, b.add(Const{pack(plain, layout), layout, layout.empty() ? Extents() : shape}));
    return alike.back().second;
  }

 private:
  const WeightLayout& layout_of_;
  // Layers may share weights, of which each has by now a transposed copy of its own.
  std::map<std::pair<uint64_t, bool>, std::vector<std::pair<Tensor, Value>>> repacked_;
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
