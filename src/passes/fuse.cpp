#include "passes/fuse.h"

#include <map>

#include "ir/builder.h"
#include "passes/fusion_groups.h"

namespace quench {
namespace {

// Copies a group's nodes into a graph of their own.
class Body {
 public:
  explicit Body(const Graph& graph) : graph_(graph) {}

  Value add(const Node& node) {
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) operands.push_back(find(input));
    return copies_[node.output] = builder_.add(node.op, operands);
  }

  void output(ValueId value) { builder_.output("", copies_.at(value)); }

  // The values from outside, in the order of the body's inputs.
  const std::vector<ValueId>& inputs() const { return inputs_; }
  Fused finish() { return {std::make_shared<const Graph>(builder_.finish())}; }

 private:
  Value find(ValueId value) {
    if (const auto copy = copies_.find(value); copy != copies_.end()) return copy->second;
    if (is_view(graph_.producer(value).op)) return add(graph_.producer(value));
    inputs_.push_back(value);
    const Type& type = graph_.type(value);
    return copies_[value] = builder_.add(Input{"", type.dtype, type.shape});
  }

  const Graph& graph_;
  Builder builder_{Builder::Mode::kVerbatim};
  std::map<ValueId, Value> copies_;
  std::vector<ValueId> inputs_;
};

// Whether each value is read outside the group that computes it.
std::vector<bool> find_stored(const Graph& graph,
                              std::span<const std::vector<const Node*>> groups) {
  std::vector<const void*> group_of(graph.values.size());
  std::vector<bool> stored(graph.values.size());
  for (const auto& group : groups) {
    for (const Node* node : group) {
      group_of[node->output] = &group;
      for (const ValueId input : node->inputs) {
        const ValueId source = graph.beneath_views(input);
        if (group_of[source] != &group) stored[source] = true;
      }
    }
  }
  for (const GraphOutput& output : graph.outputs) stored[graph.beneath_views(output.value)] = true;
  return stored;
}

}  // namespace

Graph fuse(const Graph& graph) {
  const std::vector<std::vector<const Node*>> groups = fusion_groups(graph);
  const std::vector<bool> stored = find_stored(graph, groups);

  Builder b(Builder::Mode::kVerbatim);
  b.inherit_facts(graph.checks, graph.ranges);
  std::vector<Value> translated(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (is_source(node.op)) translated[node.output] = b.add(node.op);
  }
  for (const auto& group : groups) {
    Body body(graph);
    std::vector<ValueId> results;
    b.set_sources({});
    for (const Node* node : group) {
      body.add(*node);
      b.add_sources(node->sources);
      if (!stored[node->output]) continue;
      body.output(node->output);
      results.push_back(node->output);
    }
    std::vector<Value> operands;
    for (const ValueId input : body.inputs()) operands.push_back(translated[input]);
    ValueId next = b.add(body.finish(), operands).id();
    for (const ValueId result : results) translated[result] = {b, next++};
  }
  b.set_sources({});
  for (const GraphOutput& output : graph.outputs) {
    const Value buffer = translated[graph.beneath_views(output.value)];
    const Shape& shape = graph.type(output.value).shape;
    b.output(output.name, buffer.shape() == shape ? buffer : b.add(Reshape{shape}, {buffer}));
  }
  return b.finish();
}

}  // namespace quench
