#include "passes/tokens/padding_needs.h"

#include <algorithm>

namespace quench {
namespace {

// For each value, whether `holds` for its node or one that it is computed from.
template <class Predicate>
std::vector<bool> follows(const Graph& graph, const Predicate& holds) {
  std::vector<bool> result(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool own =
        holds(node) || std::ranges::any_of(node.inputs, [&](ValueId x) { return result[x]; });
    std::fill_n(result.begin() + node.output, node.output_count, own);
  }
  return result;
}

class Tolerance {
 public:
  Tolerance(const Graph& graph, ValueId mask, const TokenAxesMap& axes)
      : axes_(axes),
        is_late_(follows(graph,
                         [&](const Node& node) {
                           const bool reads_features =
                               node.as<Input>() != nullptr && graph.type(node.output).rank() > 2;
                           const bool embeds =
                               node.as<Gather>() != nullptr && axes.of(node.inputs[1]) &&
                               graph.producer(node.inputs[0]).as<Const>() != nullptr &&
                               graph.type(node.inputs[0]).rank() == 2;
                           return reads_features || embeds ||
                                  is_any<MatMul, Conv, Attention>(node.op) || is_barrier(node.op);
                         })),
        is_of_mask_(follows(graph, [&](const Node& node) { return node.output == mask; })) {}

  // Whether it is worth packing, and so cannot tell what to pack.
  bool is_late(ValueId value) const { return is_late_[value]; }

  // The operands that tell which rows of this operand the node needs, if it can say.
  std::optional<std::vector<ValueId>> telling(const Node& node, size_t operand) const {
    const std::optional<TokenAxes>& axes = axes_.of(node.inputs[operand]);
    if (!axes || axes->is_merged()) return std::nullopt;
    if (const auto* run = node.as<Slice>())
      return run->axis == axes->tokens ? std::optional(std::vector<ValueId>()) : std::nullopt;
    if (node.as<Attention>() != nullptr && (operand == 1 || operand == 2) &&
        axes == TokenAxes{0, 2}) {
      std::vector<ValueId> masks(node.inputs.begin() + 3, node.inputs.end());
      std::erase_if(masks, [&](ValueId x) { return is_late_[x] || !is_of_mask_[x]; });
      return masks.empty() ? std::nullopt : std::optional(masks);
    }
    const auto* map = node.as<Map>();
    const bool multiplies = map != nullptr && map->op == ScalarOp::kMultiply;
    const bool selects = map != nullptr && map->op == ScalarOp::kSelect && operand > 0;
    if (!multiplies && !selects) return std::nullopt;
    const ValueId other = node.inputs[multiplies ? 1 - operand : 0];
    return is_of_mask_[other] && !is_late_[other] ? std::optional(std::vector{other})
                                                  : std::nullopt;
  }

 private:
  const TokenAxesMap& axes_;
  std::vector<bool> is_late_;
  std::vector<bool> is_of_mask_;
};

}  // namespace

PaddingNeeds::PaddingNeeds(const Graph& graph, ValueId mask)
    : axes(graph, mask), is_packed(graph.values.size()) {
  const Tolerance tolerance(graph, mask, axes);
  std::vector<bool> needs_all(graph.values.size());
  std::vector<std::pair<ValueId, Reader>> tolerant;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool attends = node->as<Attention>() != nullptr;
    const bool packs = axes.of(node->output) && tolerance.is_late(node->output) &&
                       !needs_all[node->output] && !is_source(node->op) &&
                       (!attends || tolerance.telling(*node, 1));
    is_packed[node->output] = packs;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ValueId input = node->inputs[i];
      const bool is_by_token =
          packs && axes.of(input) && axes.of_operand(*node, i) == axes.of(input);
      if (is_by_token && !(attends && i == 1)) continue;
      if (const auto telling = tolerance.telling(*node, i); telling && (!packs || is_by_token)) {
        tolerant.push_back({packs ? node->output : input, {&*node, *axes.of(input), *telling}});
      } else {
        needs_all[input] = true;
      }
    }
  }
  for (const auto& [value, reader] : tolerant) {
    if (is_packed[value]) readers.push_back(reader);
  }
}

}  // namespace quench
