#include "onnx/node_order.h"

#include <algorithm>
#include <unordered_map>

namespace quench::onnx {
namespace {

void visit_to_depth(const NodeProto& node, const std::function<void(const NodeProto&)>& visit,
                    int depth) {
  visit(node);
  if (depth == 0) return;
  for (const AttributeProto& attribute : node.attributes) {
    for (const std::string_view bytes : attribute.graphs) {
      const GraphProto graph = parse_graph(bytes);
      for (const NodeProto& inner : graph.nodes) visit_to_depth(inner, visit, depth - 1);
      NodeProto outputs = {.op_type = "Identity"};
      for (const ValueInfoProto& output : graph.outputs) outputs.inputs.push_back(output.name);
      visit(outputs);
    }
  }
}

// For each node, those that it reads, the first last.
std::vector<std::vector<size_t>> find_dependencies(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].outputs) producers.emplace(name, i);
  }
  producers.erase("");
  std::vector<std::vector<size_t>> dependencies;
  for (const NodeProto& node : nodes) {
    std::vector<size_t>& read = dependencies.emplace_back();
    visit_nested(node, [&](const NodeProto& reader) {
      for (const std::string_view name : reader.inputs) {
        if (producers.contains(name)) read.push_back(producers.at(name));
      }
    });
    std::ranges::reverse(read);
  }
  return dependencies;
}

// Graphs inside a node may use names again that later nodes define, so only direct inputs tell.
bool is_sorted(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, bool> was_read;
  for (const NodeProto& node : nodes) {
    for (const std::string_view name : node.inputs) was_read[name] = !name.empty();
    if (std::ranges::any_of(node.outputs, [&](auto name) { return was_read[name]; })) return false;
  }
  return true;
}

}  // namespace

void visit_nested(const NodeProto& node, const std::function<void(const NodeProto&)>& visit) {
  visit_to_depth(node, visit, kDeepestNesting);
}

void sort_nodes(std::vector<NodeProto>& nodes) {
  if (is_sorted(nodes)) return;
  std::vector<std::vector<size_t>> waiting_for = find_dependencies(nodes);
  std::vector<bool> was_reached(nodes.size());
  std::vector<NodeProto> sorted;
  std::vector<size_t> path;
  const auto reach = [&](size_t node) {
    if (!was_reached[node]) path.push_back(node);
    was_reached[node] = true;
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    for (reach(root); !path.empty();) {
      std::vector<size_t>& rest = waiting_for[path.back()];
      if (rest.empty()) {
        sorted.push_back(std::move(nodes[path.back()]));
        path.pop_back();
      } else {
        reach(rest.back());
        rest.pop_back();
      }
    }
  }
  nodes = std::move(sorted);
}

}  // namespace quench::onnx
