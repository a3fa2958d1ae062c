// Translates the nodes of one graph or function, and knows what its names stand for.
#pragma once

#include "onnx/guesses.h"
#include "onnx/item.h"
#include "onnx/library.h"

namespace quench::onnx {

class Scope {
 public:
  using Capture = std::function<Value(Value outer)>;

  // For the main graph.
  Scope(Library& library, Builder& b, Guesses& guesses)
      : library_(library), b_(b), guesses_(guesses), opset_(library.opset) {}

  // For a graph that is made in place, and for one that is made in a region.
  Scope inner() const { return inner(b_, std::identity(), guesses_); }
  Scope inner(Builder& b, Capture capture, Guesses& guesses) const;

  Library& library() const { return library_; }
  Builder& builder() const { return b_; }
  Guesses& guesses() const { return guesses_; }

  // The graph's outputs, for those inputs.
  Items translate(const LoadedGraph& graph, std::span<const Item> arguments);

  // The same in parts.
  void define(std::string_view name, Item item);
  void define_constants(const LoadedGraph& graph);
  void translate(const NodeProto& node);
  Item find(std::string_view name) const;

 private:
  Items apply(const NodeProto& node, const Items& inputs);
  Items call(const Function& function, const NodeProto& node, Items inputs) const;
  NodeProto with_references_resolved(NodeProto node) const;

  Library& library_;
  Builder& b_;
  Guesses& guesses_;
  int64_t opset_;
  int depth_ = 0;
  // A function's scope sees no other.
  const Scope* outer_ = nullptr;
  Capture capture_;
  // Inside a function: its caller's attributes, then its defaults; and the caller's name.
  std::vector<const AttributeProto*> attributes_;
  std::string caller_;
  std::unordered_map<std::string_view, Item> items_;
};

// An operator that holds graphs, or takes or gives more than tensors. `node` has only the inputs
// that are tensors.
using StructuralOperator = Items (*)(const Scope& scope, const OnnxNode& node, const Items& inputs);
using StructuralTable = std::map<std::string_view, StructuralOperator, std::less<>>;

const StructuralTable& structural_operators();
StructuralTable sequence_operators();
Items translate_if(const Scope& scope, const OnnxNode& node, const Items& inputs);
Items translate_loop(const Scope& scope, const OnnxNode& node, const Items& inputs);
Items translate_scan(const Scope& scope, const OnnxNode& node, const Items& inputs);

}  // namespace quench::onnx
