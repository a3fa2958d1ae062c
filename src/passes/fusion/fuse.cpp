#include "passes/fusion/fuse.h"

#include <map>

#include "ir/builder.h"
#include "ir/regions.h"
#include "passes/fusion/fusion_groups.h"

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

class Fuser {
 public:
  explicit Fuser(const Graph& graph) : graph_(graph), translated_(graph.values.size()) {
    b_.inherit_facts(graph.checks, graph.ranges);
    for (const Node* input : graph.inputs()) find(input->output);
  }

  void add_alone(const Node& node) {
    b_.set_sources(node.sources);
    const ValueId first = b_.add(node.op, find_all(node.inputs)).id();
    for (int i = 0; i < node.output_count; ++i) translated_[node.output + i] = {b_, first + i};
  }

  void add_step(std::span<const Node* const> group, const std::vector<bool>& stored) {
    Body body(graph_);
    std::vector<ValueId> results;
    b_.set_sources({});
    for (const Node* node : group) {
      body.add(*node);
      b_.add_sources(node->sources);
      if (!stored[node->output]) continue;
      body.output(node->output);
      results.push_back(node->output);
    }
    const std::vector<Value> operands = find_all(body.inputs());
    ValueId next = b_.add(body.finish(), operands).id();
    for (const ValueId result : results) translated_[result] = {b_, next++};
  }

  Graph finish() {
    b_.set_sources({});
    for (const GraphOutput& output : graph_.outputs) b_.output(output.name, find(output.value));
    return b_.finish();
  }

 private:
  // Sources and Reshapes are added where they are first needed, when their symbols are known.
  Value find(ValueId value) {
    if (translated_[value]) return translated_[value];
    const Node& node = graph_.producer(value);
    return translated_[value] = b_.add(node.op, find_all(node.inputs));
  }

  std::vector<Value> find_all(std::span<const ValueId> values) {
    std::vector<Value> found;
    for (const ValueId value : values) found.push_back(find(value));
    return found;
  }

  const Graph& graph_;
  Builder b_{Builder::Mode::kVerbatim};
  std::vector<Value> translated_;
};

// Gives the graph's outputs. Without `arguments`, its inputs stay inputs and its nodes keep their
// sources.
std::vector<Value> copy_unfused(Builder& b, const Graph& graph,
                                const std::vector<Value>* arguments) {
  std::vector<Value> copies;
  size_t inputs = 0;
  for (const Node& node : graph.nodes) {
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) operands.push_back(copies[input]);
    if (arguments == nullptr) b.set_sources(node.sources);
    if (const auto* fused = node.as<Fused>()) {
      std::ranges::copy(copy_unfused(b, *fused->body, &operands), std::back_inserter(copies));
    } else if (arguments != nullptr && node.as<Input>() != nullptr) {
      copies.push_back((*arguments)[inputs++]);
    } else {
      const ValueId first = b.add(node.op, operands).id();
      for (int i = 0; i < node.output_count; ++i) copies.emplace_back(b, first + i);
    }
  }
  std::vector<Value> outputs;
  for (const GraphOutput& output : graph.outputs) outputs.push_back(copies[output.value]);
  return outputs;
}

}  // namespace

Graph unfuse(const Graph& graph) {
  Builder b;
  b.inherit_facts(graph.checks, graph.ranges);
  const std::vector<Value> outputs = copy_unfused(b, graph, nullptr);
  for (size_t i = 0; i < outputs.size(); ++i) b.output(graph.outputs[i].name, outputs[i]);
  return with_bodies(b.finish(), unfuse);
}

Graph fuse(const Graph& graph, const FusionOptions& options, RewriteLog* log) {
  const std::vector<std::vector<const Node*>> groups = fusion_groups(graph, options, log);
  const std::vector<bool> stored = find_stored(graph, groups);
  Fuser fuser(graph);
  for (const auto& group : groups) {
    if (stands_alone(group[0]->op)) {
      fuser.add_alone(*group[0]);
    } else {
      fuser.add_step(group, stored);
    }
  }
  return fuser.finish();
}

}  // namespace quench
