#include "onnx/node_order.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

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
    }
  }
}

// Its inputs, and what the graphs inside it read from outside. They may use names again that other
// nodes define.
std::vector<std::string_view> names_read_by(const NodeProto& node, int depth = kDeepestNesting) {
  std::vector<std::string_view> names = node.inputs;
  if (depth == 0) return names;
  for (const AttributeProto& attribute : node.attributes) {
    for (const std::string_view bytes : attribute.graphs) {
      const GraphProto graph = parse_graph(bytes);
      std::unordered_set<std::string_view> own;
      std::vector<std::string_view> read;
      for (const ValueInfoProto& input : graph.inputs) own.insert(input.name);
      for (const TensorProto& tensor : graph.initializers) own.insert(tensor.name);
      for (const ValueInfoProto& output : graph.outputs) read.push_back(output.name);
      for (const NodeProto& inner : graph.nodes) {
        own.insert(inner.outputs.begin(), inner.outputs.end());
        std::ranges::copy(names_read_by(inner, depth - 1), std::back_inserter(read));
      }
      std::ranges::remove_copy_if(read, std::back_inserter(names),
                                  [&](std::string_view name) { return own.contains(name); });
    }
  }
  return names;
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
    for (const std::string_view name : names_read_by(node)) {
      if (producers.contains(name)) read.push_back(producers.at(name));
    }
    std::ranges::reverse(read);
  }
  return dependencies;
}

}  // namespace

void visit_nested(const NodeProto& node, const std::function<void(const NodeProto&)>& visit) {
  visit_to_depth(node, visit, kDeepestNesting);
}

void sort_nodes(std::vector<NodeProto>& nodes) {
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
