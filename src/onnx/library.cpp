#include "onnx/library.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "onnx/node_order.h"
#include "onnx/scope.h"

namespace quench::onnx {
namespace {

// A later opset may give an operator a new attribute or a new meaning, which would go unnoticed.
constexpr int64_t kNewestOpset = 29;
constexpr int64_t kMostExtraNodes = 1'000'000;

int64_t standard_opset(const Opsets& opsets, int64_t fallback) {
  const int64_t opset = opsets.contains("") ? opsets.at("") : fallback;
  if (opset < 1 || opset > kNewestOpset) {
    fail(
        ErrorCode::kUnsupported,
        "it uses opset {}, but quench reads opsets 1 to {}; convert it with onnx.version_converter",
        opset, kNewestOpset);
  }
  return opset;
}

std::string printable(std::string_view name) {
  const std::string quoted = quote(name);
  return quoted.substr(1, quoted.size() - 2);
}

// 4-bit constants become bytes, which only those that dequantize them cannot notice.
void refuse_other_readers(const GraphProto& graph, const std::set<std::string_view>& widened) {
  const auto refuse = [&](std::string_view name) {
    if (!widened.contains(name)) return;
    fail(ErrorCode::kUnsupported,
         "tensor {} is int4 or uint4, which is supported only for weights that are dequantized",
         quote(name));
  };
  for (const ValueInfoProto& output : graph.outputs) refuse(output.name);
  for (const NodeProto& outer : graph.nodes) {
    visit_nested(outer, [&](const NodeProto& node) {
      if (node.op_type != "DequantizeLinear") std::ranges::for_each(node.inputs, refuse);
    });
  }
}

}  // namespace

std::string full_name(const NodeProto& node) {
  return fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
}

Library::Library(ModelProto model, TensorReader& reader)
    : tensors(reader), opset(standard_opset(model.opsets, kNewestOpset)) {
  if (!model.graph) fail(ErrorCode::kInvalidModel, "it holds no graph, so it is not an ONNX model");
  if (model.graph->outputs.empty()) fail(ErrorCode::kInvalidModel, "its graph has no outputs");
  for (FunctionProto& function : model.functions) {
    functions_[{function.domain, function.name, function.overload}] = {
        load(std::move(function.body)), std::move(function.defaults),
        standard_opset(function.opsets, opset)};
  }
  refuse_unknown_operators(*model.graph);
  if (model.opsets.empty())
    fail(ErrorCode::kInvalidModel, "it names no opset; it may be cut short");
  // The importer may start again some dozens of times.
  nodes_left_ = kMostExtraNodes + 100 * std::ssize(model.graph->nodes);
  main_ = load(std::move(*model.graph));
}

LoadedGraph Library::load(GraphProto proto) {
  LoadedGraph loaded = {std::move(proto), {}};
  sort_nodes(loaded.proto.nodes);
  std::set<std::string_view> widened;
  for (const TensorProto& tensor : std::exchange(loaded.proto.initializers, {})) {
    const bool is_narrow = is_4_bit(tensor.data_type);
    if (is_narrow) widened.insert(tensor.name);
    loaded.constants[tensor.name] = is_narrow ? tensors.read_widened(tensor) : tensors.read(tensor);
  }
  if (!widened.empty()) refuse_other_readers(loaded.proto, widened);
  for (const SparseTensorProto& tensor : std::exchange(loaded.proto.sparse_initializers, {}))
    loaded.constants[tensor.values.name] = tensors.read(tensor);
  return loaded;
}

const LoadedGraph& Library::graph(std::string_view bytes) {
  if (!graphs_.contains(bytes.data())) graphs_.emplace(bytes.data(), load(parse_graph(bytes)));
  return graphs_.at(bytes.data());
}

const Function* Library::function(const NodeProto& node) const {
  const auto found = functions_.find({node.domain, node.op_type, node.overload});
  if (found == functions_.end()) return nullptr;
  return node.domain.empty() && operators.contains(node.op_type) ? nullptr : &found->second;
}

void Library::count_node() {
  if (--nodes_left_ < 0)
    fail(ErrorCode::kUnsupported, "its functions and loops expand to over {} nodes",
         kMostExtraNodes);
}

void Library::refuse_unknown_operators(const GraphProto& graph) const {
  std::map<std::string, int> counts;
  std::vector<const Function*> called;
  const auto count = [&](const NodeProto& node) {
    const std::string name = full_name(node);
    if (const Function* callee = function(node)) {
      if (std::ranges::count(called, callee) == 0) called.push_back(callee);
    } else if (!operators.contains(name) && !structural_operators().contains(name)) {
      ++counts[printable(name)];
    }
  };
  for (const NodeProto& node : graph.nodes) visit_nested(node, count);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (size_t i = 0; i < called.size(); ++i) {
    for (const NodeProto& node : called[i]->body.proto.nodes) visit_nested(node, count);
  }
  if (counts.empty()) return;
  fail(ErrorCode::kUnsupported, "it uses operators that quench does not support: {}",
       join(counts, ", ", [](const auto& entry) {
         return fmt::format("{} ({} node{})", entry.first, entry.second,
                            entry.second == 1 ? "" : "s");
       }));
}

}  // namespace quench::onnx
