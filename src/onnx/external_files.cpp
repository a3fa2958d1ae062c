#include "onnx/external_files.h"

#include "onnx/node_order.h"

namespace quench::onnx {
namespace {

struct Finder {
  void add(const TensorProto& tensor) {
    const auto location = tensor.external_data.find("location");
    if (location != tensor.external_data.end()) locations.emplace(location->second);
  }

  void add(const SparseTensorProto& tensor) {
    add(tensor.values);
    add(tensor.indices);
  }

  void add(const AttributeProto& attribute, int depth) {
    if (attribute.tensor) add(*attribute.tensor);
    if (attribute.sparse_tensor) add(*attribute.sparse_tensor);
    if (depth > kDeepestNesting) return;
    for (const std::string_view graph : attribute.graphs) add(parse_graph(graph), depth + 1);
  }

  void add(const GraphProto& graph, int depth) {
    for (const TensorProto& tensor : graph.initializers) add(tensor);
    for (const SparseTensorProto& tensor : graph.sparse_initializers) add(tensor);
    for (const NodeProto& node : graph.nodes) {
      for (const AttributeProto& attribute : node.attributes) add(attribute, depth);
    }
  }

  std::set<std::string> locations;
};

}  // namespace

std::set<std::string> external_locations(std::string_view model) {
  const ModelProto proto = parse_model(model);
  Finder finder;
  if (proto.graph) finder.add(*proto.graph, 0);
  for (const FunctionProto& function : proto.functions) {
    finder.add(function.body, 0);
    for (const AttributeProto& attribute : function.defaults) finder.add(attribute, 0);
  }
  return finder.locations;
}

}  // namespace quench::onnx
