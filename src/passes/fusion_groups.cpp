#include "passes/fusion_groups.h"

#include <algorithm>
#include <utility>

#include "passes/widening.h"

namespace quench {
namespace {

// Bounds a step's scratch memory, and keeps grouping linear.
constexpr size_t kLargestGroup = 64;
constexpr int kNone = -1;

struct Group {
  Space space;
  // Or the node that stands alone.
  const Node* anchor = nullptr;
  bool has_row_op = false;
  std::vector<const Node*> nodes = {};
};

bool leads(const Op& op) { return is_anchor(op) || stands_alone(op); }

class Grouping {
 public:
  Grouping(const Graph& graph, const FusionOptions& options)
      : graph_(graph),
        options_(options),
        widenings_(graph),
        group_of_(graph.values.size(), kNone) {}

  // A node may join only the latest group that it reads. All else that it reads is then ready, so
  // the groups stay in an order that can run.
  void place(const Node& node) {
    if (widenings_.is_repeated(node)) return;
    int latest = kNone;
    for (const ValueId input : widenings_.values_read(node))
      latest = std::max(latest, source_of(input));
    if (latest <= last_barrier_ || !can_join(node, latest)) {
      latest = static_cast<int>(groups_.size());
      groups_.push_back({space_of(graph_, node), leads(node.op) ? &node : nullptr});
    }
    groups_[latest].nodes.push_back(&node);
    groups_[latest].has_row_op |= is_row_op(node.op);
    std::fill_n(group_of_.begin() + node.output, node.output_count, latest);
    if (is_barrier(node.op)) last_barrier_ = latest;
  }

  // Moves a group that only one other reads into that one.
  void merge_into_readers() {
    std::vector<std::vector<const Node*>> readers(groups_.size());
    std::vector<bool> is_output(groups_.size());
    for (const GraphOutput& output : graph_.outputs) {
      if (const int source = source_of(output.value); source != kNone) is_output[source] = true;
    }
    for (const Node& node : graph_.nodes) {
      if (group_of_[node.output] == kNone) continue;
      for (const ValueId input : widenings_.values_read(node)) {
        const int source = source_of(input);
        if (source != kNone && source != group_of_[node.output]) readers[source].push_back(&node);
      }
    }
    for (int from = static_cast<int>(groups_.size()) - 1; from >= 0; --from) {
      if (is_output[from] || readers[from].empty()) continue;
      const int into = group_of_[readers[from][0]->output];
      const bool is_only_reader = std::ranges::all_of(readers[from], [&](const Node* reader) {
        return group_of_[reader->output] == into && reads_in_place(*reader, from);
      });
      if (is_only_reader && can_merge(groups_[from], groups_[into])) merge(from, into);
    }
  }

  std::vector<std::vector<const Node*>> finish() {
    std::vector<std::vector<const Node*>> result;
    for (Group& group : groups_) {
      std::ranges::sort(group.nodes, {}, &Node::output);
      if (!group.nodes.empty()) result.push_back(widenings_.with_repeated(group.nodes));
    }
    return result;
  }

 private:
  int source_of(ValueId value) const { return group_of_[graph_.beneath_views(value)]; }

  bool reads_in_place(const Node& node, int group) const {
    if (!reads_in_program(node.op)) return false;
    return std::ranges::all_of(widenings_.values_read(node), [&](ValueId input) {
      return source_of(input) != group || keeps_rows(graph_, input);
    });
  }

  static bool fits(const Space& space, bool has_row_op, const Space& within) {
    return space == within || (!has_row_op && space == Space{within.rows, 1});
  }

  // Lowering makes elementwise ops of a Dequantize, and of a Quantize with one scale.
  bool suits_epilogue(const Node& node) const {
    const auto* quantize = node.as<Quantize>();
    if (quantize == nullptr) return is_elementwise(node.op) || is_any<Dequantize>(node.op);
    return quantize->blocks.size() > 1 && std::ranges::max(quantize->blocks) == 0;
  }

  bool can_join(const Node& node, int index) const {
    const Group& group = groups_[index];
    if (group.nodes.size() >= kLargestGroup || !reads_in_place(node, index)) return false;
    if (group.anchor == nullptr)
      return fits(space_of(graph_, node), is_row_op(node.op), group.space);
    const Op& anchor = group.anchor->op;
    const bool has_epilogue =
        takes_epilogue(anchor) || (is_any<Attention>(anchor) && options_.attention_takes_epilogue);
    return has_epilogue && suits_epilogue(node) && space_of(graph_, node) == group.space;
  }

  static bool can_merge(const Group& from, const Group& into) {
    return from.anchor == nullptr && into.anchor == nullptr &&
           from.nodes.size() + into.nodes.size() <= kLargestGroup &&
           fits(from.space, from.has_row_op, into.space);
  }

  void merge(int from, int into) {
    for (const Node* node : std::exchange(groups_[from].nodes, {})) {
      group_of_[node->output] = into;
      groups_[into].nodes.push_back(node);
    }
    groups_[into].has_row_op |= groups_[from].has_row_op;
  }

  const Graph& graph_;
  FusionOptions options_;
  Widenings widenings_;
  std::vector<int> group_of_;
  std::vector<Group> groups_;
  int last_barrier_ = kNone;
};

}  // namespace

Space Space::of(const Shape& shape) {
  if (shape.empty()) return {};
  return {product(std::span(shape).first(shape.size() - 1)), shape.back()};
}

Space space_of(const Graph& graph, const Node& node) {
  const Shape& shape = graph.type(is_row_op(node.op) ? node.inputs[0] : node.output).shape;
  return is_any<Attention>(node.op) ? Space{shape[0] * shape[1], shape[2] * shape[3]}
                                    : Space::of(shape);
}

bool keeps_rows(const Graph& graph, ValueId value) {
  for (; is_view(graph.producer(value).op); value = graph.producer(value).inputs[0]) {
    const Node& view = graph.producer(value);
    const Space after = Space::of(graph.type(value).shape);
    const Node& source = graph.producer(view.inputs[0]);
    const Space before = is_any<Attention>(source.op) ? space_of(graph, source)
                                                      : Space::of(graph.type(view.inputs[0]).shape);
    const bool renumbers = view.as<Reshape>() != nullptr && before == after;
    const bool repeats = view.as<Broadcast>() != nullptr && before == Space{after.rows, 1};
    if (!renumbers && !repeats) return false;
  }
  return true;
}

std::vector<std::vector<const Node*>> fusion_groups(const Graph& graph,
                                                    const FusionOptions& options) {
  Grouping grouping(graph, options);
  for (const Node& node : graph.nodes) {
    if (!is_source(node.op) && !is_view(node.op)) grouping.place(node);
  }
  grouping.merge_into_readers();
  return grouping.finish();
}

}  // namespace quench
