#include "ir/rebuild.h"

#include <algorithm>
#include <map>

#include "base/source_pages.h"

namespace quench {
namespace {

// Each search for replaced weights walks the whole graph.
constexpr size_t kBytesBetweenSearches = size_t{64} << 20;
constexpr size_t kLeastBytes = size_t{64} << 10;

class Sweep {
 public:
  explicit Sweep(const Graph& graph) : graph_(graph), translated_(graph.values.size()) {
    b_.inherit_facts(graph.checks, graph.ranges);
  }

  Value add(const Node& node, const Translate& translate) {
    operands_.clear();
    for (const ValueId input : node.inputs) operands_.push_back(translated_[input]);
    b_.set_sources(node.sources);
    Value result = translate(b_, node, operands_);
    if (!result) result = b_.add(node.op, operands_);
    for (int i = 0; i < node.output_count; ++i)
      translated_[node.output + i] = {b_, result.id() + i};
    for (const Value operand : operands_) {
      if (const auto* constant = operand.as<Const>()) release_pages(constant->stored);
    }
    return result;
  }

  // For each value that is built so far, whether one of the old values with uses left needs it.
  std::vector<bool> needed(std::span<const int> uses_left) const {
    const Graph& built = b_.graph();
    std::vector<bool> is_needed(built.values.size());
    for (size_t old = 0; old < translated_.size(); ++old) {
      if (uses_left[old] > 0 && translated_[old]) is_needed[translated_[old].id()] = true;
    }
    for (auto node = built.nodes.rbegin(); node != built.nodes.rend(); ++node) {
      const auto first = is_needed.begin() + node->output;
      if (std::count(first, first + node->output_count, true) == 0 && !is_barrier(node->op))
        continue;
      for (const ValueId input : node->inputs) is_needed[input] = true;
    }
    return is_needed;
  }

  Graph finish(const TranslateOutput& translate_output) {
    for (const GraphOutput& output : graph_.outputs) {
      const Value value = translated_[output.value];
      b_.set_sources(graph_.producer(output.value).sources);
      b_.output(output.name, translate_output ? translate_output(output, value) : value);
    }
    return b_.finish();
  }

 private:
  const Graph& graph_;
  Builder b_;
  std::vector<Value> translated_;
  std::vector<Value> operands_;
};

size_t bytes_of_constant(const Node& node) {
  return node.as<Const>() != nullptr ? node.as<Const>()->stored.byte_size() : 0;
}

}  // namespace

Graph rebuild(const Graph& graph, const Translate& translate,
              const TranslateOutput& translate_output) {
  Sweep sweep(graph);
  for (const Node& node : graph.nodes) sweep.add(node, translate);
  return sweep.finish(translate_output);
}

Graph rebuild_consuming(Graph& graph, const Translate& translate,
                        const TranslateOutput& translate_output) {
  Sweep sweep(graph);
  std::vector<int> uses_left = graph.use_counts();
  std::vector<size_t> bytes(graph.values.size());
  // The old graph's constants, in the new one.
  std::map<ValueId, Value> weights;
  size_t bytes_read = 0;
  for (Node& node : graph.nodes) {
    const Value result = sweep.add(node, translate);
    if (bytes_of_constant(node) >= kLeastBytes) {
      bytes[node.output] = bytes_of_constant(node);
      std::get<Const>(node.op).stored = {};
      if (result.as<Const>() != nullptr) weights[result.id()] = result;
    }
    for (const ValueId input : node.inputs) {
      if (--uses_left[input] == 0) bytes_read += bytes[input];
    }
    if (bytes_read < kBytesBetweenSearches) continue;
    bytes_read = 0;
    const std::vector<bool> is_needed = sweep.needed(uses_left);
    std::erase_if(weights, [&](const auto& entry) {
      if (!is_needed[entry.first]) entry.second.builder().drop_elements(entry.second);
      return !is_needed[entry.first];
    });
  }
  return sweep.finish(translate_output);
}

}  // namespace quench
