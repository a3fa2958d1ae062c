#include "onnx/scope.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "onnx/node_order.h"

namespace quench::onnx {
namespace {

// PyTorch's exporter notes "path: class/path: class/../node: op", the innermost module last.
Source source_of(const NodeProto& node) {
  Source source = {
      std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name)};
  if (const auto found = node.metadata.find("namespace"); found != node.metadata.end()) {
    std::string_view scopes = found->second.substr(0, found->second.rfind('/'));
    scopes = scopes.substr(scopes.rfind('/') + 1);
    source.module = scopes.substr(0, scopes.find(':'));
  }
  return source;
}

// A size can double its formula with each layer. Past some length, a symbol takes its place.
Value with_short_sizes(Value x) {
  constexpr size_t kLongestFormula = 2000;
  Shape shape = x.shape();
  for (Dim& size : shape) {
    if (!size.is_constant() && to_string(size).size() > kLongestFormula)
      size = x.builder().read_sizes(x.builder().from_dims(DType::kI64, {1}, {size}))[0];
  }
  return shape == x.shape() ? x : reshape(x, shape);
}

}  // namespace

const StructuralTable& structural_operators() {
  static const StructuralTable kTable = [] {
    StructuralTable table = sequence_operators();
    table.insert({{"If", translate_if}, {"Loop", translate_loop}, {"Scan", translate_scan}});
    return table;
  }();
  return kTable;
}

Scope Scope::inner(Builder& b, Capture capture, Guesses& guesses) const {
  if (depth_ == kDeepestNesting) {
    fail(ErrorCode::kUnsupported, "graphs and functions are nested more than {} deep",
         kDeepestNesting);
  }
  Scope scope(library_, b, guesses);
  scope.opset_ = opset_;
  scope.depth_ = depth_ + 1;
  scope.outer_ = this;
  scope.capture_ = std::move(capture);
  scope.attributes_ = attributes_;
  scope.caller_ = caller_;
  return scope;
}

Items Scope::translate(const LoadedGraph& graph, std::span<const Item> arguments) {
  const std::vector<Source> sources = b_.sources();
  const std::vector<ValueInfoProto>& inputs = graph.proto.inputs;
  for (size_t i = 0; i < std::max(inputs.size(), arguments.size()); ++i) {
    // Old files list initializers as further inputs.
    if (i >= inputs.size() ||
        (i >= arguments.size() && !graph.constants.contains(inputs[i].name))) {
      fail(ErrorCode::kInvalidModel, "its body takes {} inputs, but is given {}", inputs.size(),
           arguments.size());
    }
    if (i < arguments.size()) define(inputs[i].name, arguments[i]);
  }
  define_constants(graph);
  for (const NodeProto& node : graph.proto.nodes) translate(node);
  b_.set_sources(sources);
  Items outputs;
  for (const ValueInfoProto& output : graph.proto.outputs) outputs.push_back(find(output.name));
  return outputs;
}

void Scope::define(std::string_view name, Item item) {
  if (!items_.emplace(name, std::move(item)).second)
    fail(ErrorCode::kInvalidModel, "{} is defined twice", quote(name));
}

void Scope::define_constants(const LoadedGraph& graph) {
  for (const auto& [name, tensor] : graph.constants) items_.try_emplace(name, b_.constant(tensor));
}

Item Scope::find(std::string_view name) const {
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (outer_ == nullptr)
    fail(ErrorCode::kInvalidModel, "nothing defines {} before it is used", quote(name));
  Item item = outer_->find(name);
  for (Value& value : item.values) value = capture_(value);
  return item;
}

void Scope::translate(const NodeProto& node) {
  library_.count_node();
  Source source = source_of(node);
  if (!caller_.empty()) source.node = caller_ + "/" + source.node;
  b_.set_sources({source});
  const auto describe = [&] {
    return fmt::format("{} node {}", node.op_type, label_of({&source, 1}));
  };
  with_context(describe, [&] {
    Items inputs;
    for (const std::string_view name : node.inputs)
      inputs.push_back(name.empty() ? Item() : find(name));
    const bool refers = std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
      return !attribute.reference.empty();
    });
    const Items results =
        refers ? apply(with_references_resolved(node), inputs) : apply(node, inputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) fail(ErrorCode::kInvalidModel, "it has no output {}", i);
      define(node.outputs[i], results[i]);
    }
  });
}

Items Scope::apply(const NodeProto& node, const Items& inputs) {
  if (const Function* function = library_.function(node)) return call(*function, node, inputs);
  const std::string name = full_name(node);
  if (name == "Identity" && inputs.size() == 1) return inputs;
  const auto structural = structural_operators().find(name);
  const bool is_structural = structural != structural_operators().end();
  std::vector<Value> tensors;
  for (const Item& item : inputs) {
    const bool is_left_out =
        is_structural ? item.kind != Item::Kind::kTensor : item.kind == Item::Kind::kNothing;
    tensors.push_back(is_left_out ? Value() : item.tensor());
  }
  const OnnxNode view(node, std::move(tensors), opset_, library_.tensors);
  if (is_structural) return structural->second(*this, view, inputs);
  const auto entry = library_.operators.find(name);
  if (entry == library_.operators.end())
    fail(ErrorCode::kUnsupported, "quench does not support it");
  Items results;
  for (const Value value : entry->second.translate(b_, view))
    results.push_back(value ? with_short_sizes(value) : Item());
  return results;
}

Items Scope::call(const Function& function, const NodeProto& node, Items inputs) const {
  Scope scope = inner();
  scope.outer_ = nullptr;
  scope.opset_ = function.opset;
  scope.caller_ = b_.sources()[0].node;
  scope.attributes_.clear();
  for (const auto* list : {&node.attributes, &function.defaults}) {
    for (const AttributeProto& attribute : *list) scope.attributes_.push_back(&attribute);
  }
  inputs.resize(std::max(inputs.size(), function.body.proto.inputs.size()));
  return scope.translate(function.body, inputs);
}

// An attribute that refers to one that the caller left out is left out too.
NodeProto Scope::with_references_resolved(NodeProto node) const {
  for (const AttributeProto& own : std::exchange(node.attributes, {})) {
    const auto given = std::ranges::find(attributes_, own.reference, &AttributeProto::name);
    if (own.reference.empty()) {
      node.attributes.push_back(own);
    } else if (given != attributes_.end()) {
      node.attributes.emplace_back(**given).name = own.name;
    }
  }
  return node;
}

}  // namespace quench::onnx
