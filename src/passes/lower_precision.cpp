#include "passes/lower_precision.h"

#include <algorithm>
#include <map>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "ir/symbols.h"
#include "passes/activations.h"
#include "passes/fusion/place_pieces.h"

namespace quench {
namespace {

void count_weights(const Graph& graph, std::map<DType, int>& counts) {
  for (const Node& node : graph.nodes) {
    if (is_any<MatMul, Conv, Attention>(node.op)) ++counts[graph.type(node.inputs[1]).dtype];
    for (const Graph* body : bodies_of(node.op)) count_weights(*body, counts);
  }
}

// With finite values brought within the range of `half`.
Tensor saturated(const Tensor& tensor, DType half) {
  const float largest = half == DType::kF16 ? 0x1.ffcp15f : 0x1.fep127f;
  const auto is_beyond = [=](float x) { return std::abs(x) > largest && std::isfinite(x); };
  if (std::ranges::none_of(tensor.elements<float>(), is_beyond)) return tensor;
  Tensor result = tensor.clone();
  for (float& x : result.mutable_elements<float>()) {
    if (is_beyond(x)) x = std::copysign(largest, x);
  }
  return result;
}

bool is_dequantized(Value value) { return beneath_views(value).as<Dequantize>() != nullptr; }

class Lowering {
 public:
  Lowering(const Graph& graph, DType half, Narrowing narrowing)
      : graph_(graph), half_(half), narrowing_(narrowing), activations_(graph) {}

  Value translate(Builder& b, const Node& node, std::span<const Value> operands) {
    if (node.output_count != 1) return {};
    if (is_layer(graph_, node)) return layer(b, node.op, operands);
    // Or a mask's lowest float would become minus infinity where a sum with it is stored.
    if (half_ == DType::kBF16 && node.as<Const>() != nullptr &&
        graph_.type(node.output).dtype == DType::kF32)
      return b.constant(saturated(node.as<Const>()->plain(), half_));
    std::vector<Value> read(operands.begin(), operands.end());
    bool is_changed = false;
    for (size_t i = 0; i < read.size(); ++i) {
      if (!is_stored_narrow(node, i)) continue;
      if (node.as<Pool>() != nullptr) return wide(b.add(node.op, {narrow(read[0])}));
      read[i] = wide(narrow(read[i]));
      is_changed = true;
    }
    return is_changed ? b.add(node.op, read) : Value();
  }

 private:
  static Value wide(Value value) { return cast(value, DType::kF32); }

  bool is_stored_narrow(const Node& reader, size_t operand) const {
    if (half_ == DType::kF16 && !activations_.is_operand(reader.inputs[operand])) return false;
    if (half_ == DType::kBF16 && narrowing_ == Narrowing::kAheadOfConvolutions &&
        !activations_.precedes_convolution(reader.inputs[operand]))
      return false;
    return activations_.is_loaded(reader, operand);
  }

  Value layer(Builder& b, Op op, std::span<const Value> operands) {
    std::vector<Value> read(operands.begin(), operands.end());
    if (is_any<Gather>(op)) return wide(b.add(op, {narrow(read[0]), read[1]}));
    if (is_any<Attention>(op)) {
      for (Value& operand : std::span(read).first(3)) operand = narrow(operand);
      return wide(b.add(op, read));
    }
    if (is_dequantized(read[0]) && is_dequantized(read[1])) return {};
    std::visit(
        [](auto& kind) {
          if constexpr (requires { kind.summing; }) kind.summing.in_f32 = true;
        },
        op);
    return b.add(op, {narrow(read[0]), is_dequantized(read[1]) ? read[1] : narrow(read[1])});
  }

  // The cast goes beneath views and Concats, into the steps that compute the value.
  Value narrow(Value value) {
    if (const auto known = narrowed_.find(value.id()); known != narrowed_.end())
      return known->second;
    Builder& b = value.builder();
    Value result;
    if (const Tensor* constant = plain_constant(value)) {
      result = b.constant(cast(saturated(*constant, half_), half_));
    } else if (value.as<Cast>() != nullptr && value.operand(0).dtype() == half_) {
      result = value.operand(0);
    } else if (is_view(value.node().op) || value.as<Concat>() != nullptr) {
      std::vector<Value> operands;
      for (const ValueId input : value.node().inputs) operands.push_back(narrow({b, input}));
      result = b.add(value.node().op, operands);
    } else {
      result = cast(value, half_);
    }
    return narrowed_[value.id()] = result;
  }

  const Graph& graph_;
  DType half_;
  Narrowing narrowing_;
  Activations activations_;
  std::map<ValueId, Value> narrowed_;
};

}  // namespace

DType own_precision(const Graph& graph) {
  std::map<DType, int> counts = {{DType::kF32, 0}};
  count_weights(graph, counts);
  const DType most =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  return is_half(most) ? most : DType::kF32;
}

Graph lower_precision(Graph graph, DType half, Narrowing narrowing) {
  // As lowering will, which decides what is stored.
  Graph moved = apply_rules(std::move(graph), {{{"compute_before_concat", compute_before_concat}}});
  Lowering lowering(moved, half, narrowing);
  return rebuild_consuming(moved,
                           [&](Builder& b, const Node& node, std::span<const Value> operands) {
                             return lowering.translate(b, node, operands);
                           });
}

}  // namespace quench
