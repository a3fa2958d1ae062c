#include "passes/fusion/fusion_groups.h"

#include <algorithm>
#include <set>
#include <utility>

#include "passes/fusion/widening.h"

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
    if (latest == kNone || obstacle(node, latest) != nullptr) {
      latest = static_cast<int>(groups_.size());
      groups_.push_back({space_of(graph_, node), leads(node.op) ? &node : nullptr});
    }
    groups_[latest].nodes.push_back(&node);
    groups_[latest].has_row_op |= is_row_op(node.op);
    std::fill_n(group_of_.begin() + node.output, node.output_count, latest);
    if (is_barrier(node.op)) barriers_.push_back(latest);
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

  // Moves a Map to the only group that reads it, where that saves storing it and costs no load: its
  // operands are broadcast, or that group reads them anyway.
  void sink_maps() {
    std::vector<std::vector<const Node*>> readers(graph_.values.size());
    std::vector<bool> is_output(graph_.values.size());
    for (const GraphOutput& output : graph_.outputs)
      is_output[graph_.beneath_views(output.value)] = true;
    for (const Node& node : graph_.nodes) {
      if (group_of_[node.output] == kNone) continue;
      for (const ValueId input : widenings_.values_read(node))
        readers[graph_.beneath_views(input)].push_back(&node);
    }
    for (const Node& node : graph_.nodes) {
      const int from = group_of_[node.output];
      if (!is_any<Map>(node.op) || from == kNone || is_output[node.output] ||
          readers[node.output].size() != 1) {
        continue;
      }
      const Node& reader = *readers[node.output][0];
      const int into = group_of_[reader.output];
      if (into == from || !is_any<Map>(reader.op) || !can_sink(node, reader)) continue;
      std::erase(groups_[from].nodes, &node);
      groups_[into].nodes.push_back(&node);
      group_of_[node.output] = into;
    }
  }

  void explain(RewriteLog& log) const {
    for (const Node& node : graph_.nodes) {
      const int own = group_of_[node.output];
      if (own == kNone) continue;
      std::set<int> seen = {kNone, own};
      for (const ValueId input : widenings_.values_read(node)) {
        if (!seen.insert(source_of(input)).second) continue;
        const char* reason = obstacle(node, source_of(input));
        log.push_back({"fuse", node.sources,
                       reason != nullptr
                           ? reason
                           : "the reader also needs a later result, and runs in its step",
                       graph_.producer(graph_.beneath_views(input)).sources});
      }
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

  bool has_barrier_between(int group, const Node& reader) const {
    const auto next = std::ranges::lower_bound(barriers_, group);
    const int own = group_of_[reader.output];
    return next != barriers_.end() && (own == kNone || *next < own);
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

  // Null if the node can join that group.
  const char* obstacle(const Node& node, int index) const {
    const Group& group = groups_[index];
    if (is_anchor(node.op))
      return "products, convolutions, pools, attention and routines read their operands from "
             "memory";
    if (is_barrier(node.op) || has_barrier_between(index, node))
      return "a branch, a loop or a size that depends on the data lies between them";
    if (is_any<Concat>(node.op)) return "a Concat is no step: its pieces are stored in place";
    if (is_any<Gather>(node.op)) return "a lookup reads its table and its indices from memory";
    if (!reads_in_place(node, index))
      return "a transpose, a slice or a reshape between them moves the rows";
    if (group.nodes.size() >= kLargestGroup) return "the earlier step has as many ops as one takes";
    const Space space = space_of(graph_, node);
    const char* other_space = "the two work on different shapes";
    if (group.anchor == nullptr)
      return fits(space, is_row_op(node.op), group.space) ? nullptr : other_space;
    const Op& anchor = group.anchor->op;
    if (!takes_epilogue(anchor) && !(is_attention(anchor) && options_.attention_takes_epilogue))
      return "the earlier kernel takes no epilogue";
    if (!suits_epilogue(node))
      return "a norm, a softmax or a row's scale needs whole rows, and an epilogue sees tiles";
    return space == group.space ? nullptr : other_space;
  }

  bool can_sink(const Node& node, const Node& reader) const {
    const Group& into = groups_[group_of_[reader.output]];
    const auto is_free = [&](ValueId input) {
      return graph_.producer(input).as<Broadcast>() != nullptr ||
             std::ranges::any_of(into.nodes, [&](const Node* other) {
               return std::ranges::count(widenings_.values_read(*other), input) > 0;
             });
    };
    return std::ranges::count(reader.inputs, node.output) > 0 &&
           space_of(graph_, node) == into.space && into.nodes.size() < kLargestGroup &&
           !has_barrier_between(group_of_[node.output], reader) &&
           std::ranges::all_of(widenings_.values_read(node), is_free);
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
  // Their groups, in order.
  std::vector<int> barriers_;
};

}  // namespace

Space Space::of(const Shape& shape) {
  if (shape.empty()) return {};
  return {product(std::span(shape).first(shape.size() - 1)), shape.back()};
}

Space space_of(const Graph& graph, const Node& node) {
  const Shape& shape = graph.type(is_row_op(node.op) ? node.inputs[0] : node.output).shape;
  return is_attention(node.op) ? Space{shape[0] * shape[1], shape[2] * shape[3]} : Space::of(shape);
}

bool keeps_rows(const Graph& graph, ValueId value) {
  for (; is_view(graph.producer(value).op); value = graph.producer(value).inputs[0]) {
    const Node& view = graph.producer(value);
    const Space after = Space::of(graph.type(value).shape);
    const Node& source = graph.producer(view.inputs[0]);
    const Space before = is_attention(source.op) ? space_of(graph, source)
                                                 : Space::of(graph.type(view.inputs[0]).shape);
    const bool renumbers = view.as<Reshape>() != nullptr && before == after;
    const bool repeats = view.as<Broadcast>() != nullptr && before == Space{after.rows, 1};
    if (!renumbers && !repeats) return false;
  }
  return true;
}

std::vector<std::vector<const Node*>> fusion_groups(const Graph& graph,
                                                    const FusionOptions& options, RewriteLog* log) {
  Grouping grouping(graph, options);
  for (const Node& node : graph.nodes) {
    if (!is_source(node.op) && !is_view(node.op)) grouping.place(node);
  }
  grouping.merge_into_readers();
  grouping.sink_maps();
  if (log != nullptr) grouping.explain(*log);
  return grouping.finish();
}

}  // namespace quench
