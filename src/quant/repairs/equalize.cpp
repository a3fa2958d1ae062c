#include "quant/repairs/equalize.h"

#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "quant/errors/layer_parts.h"
#include "quant/repairs/channel_classes.h"
#include "quant/repairs/equalizing_factors.h"

namespace quench {
namespace {

using enum ScalarOp;

class Rescaler {
 public:
  Rescaler(const Graph& graph, const ChannelClasses& classes, std::span<const double> factors)
      : graph_(graph), classes_(classes), factors_(factors) {}

  Value translate(Builder& b, const Node& node, std::span<const Value> operands) const {
    if (const Tensor* weights = rescalable_weights(graph_, node)) {
      const std::optional<Tensor> rows = factors_of(node.inputs[0]);
      const std::optional<Tensor> columns = factors_of(node.output);
      if (!rows && !columns) return {};
      return b.add(node.op, {operands[0], b.constant(rescaled(node, *weights, rows, columns))});
    }
    const auto* map = node.as<Map>();
    if (map == nullptr || operands.size() != 2 || map->op == kDivide || map->op == kPrelu)
      return {};
    for (size_t side = 0; side < 2; ++side) {
      const std::optional<Tensor> factors = factors_of(node.inputs[1 - side]);
      if (!factors || !is_channel_constant(graph_, node.inputs[side])) continue;
      if (uniform_value(operands[side]) == 0) return {};
      std::vector<Value> changed(operands.begin(), operands.end());
      changed[side] = map->op == kMultiply ? changed[side] * b.constant(*factors)
                                           : changed[side] / b.constant(*factors);
      return b.add(node.op, changed);
    }
    return {};
  }

 private:
  // What a value's elements are divided by; none if that is 1 throughout.
  std::optional<Tensor> factors_of(ValueId value) const {
    const std::optional<Tensor>& classes = classes_.of_value[value];
    if (!classes) return std::nullopt;
    std::vector<double> factors;
    for (const int64_t member : classes->elements<int64_t>()) factors.push_back(factors_[member]);
    if (std::ranges::count(factors, 1) == std::ssize(factors)) return std::nullopt;
    return tensor_of(DType::kF32, classes->shape(), factors);
  }

  Tensor rescaled(const Node& node, const Tensor& weights, const std::optional<Tensor>& rows,
                  const std::optional<Tensor>& columns) const {
    const auto at = [](const std::optional<Tensor>& factors, int64_t i) {
      return factors ? factors->elements<float>()[factors->size() == 1 ? 0 : i] : 1;
    };
    Tensor result = weights.clone();
    for_each_weight(graph_, node, [&](int64_t index, int64_t channel, int64_t column) {
      result.mutable_elements<float>()[index] *= at(rows, channel) / at(columns, column);
    });
    return result;
  }

  const Graph& graph_;
  const ChannelClasses& classes_;
  std::span<const double> factors_;
};

}  // namespace

Graph equalize(const Graph& graph) {
  const ChannelClasses classes = find_channel_classes(graph);
  const std::vector<double> factors = equalizing_factors(graph, classes);
  const Rescaler rescaler(graph, classes, factors);
  return rebuild(graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
    return rescaler.translate(b, node, operands);
  });
}

}  // namespace quench
