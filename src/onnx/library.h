// What the nodes of one model can refer to: operators, functions, graphs and tensors.
#pragma once

#include "onnx/operators.h"

namespace quench::onnx {

// A graph that is ready to be translated, perhaps many times.
struct LoadedGraph {
  // Its nodes are in an order that can run.
  GraphProto proto;
  std::map<std::string_view, Tensor> constants;
};

struct Function {
  LoadedGraph body;
  std::vector<AttributeProto> defaults;
  int64_t opset = 0;
};

// As the operator table names it.
std::string full_name(const NodeProto& node);

class Library {
 public:
  // Fails at once, naming them all, if the model uses operators that quench does not have.
  Library(ModelProto model, TensorReader& reader);

  const LoadedGraph& main_graph() const { return main_; }
  // From the value of a graph attribute.
  const LoadedGraph& graph(std::string_view bytes);
  // Null unless the node calls one of the model's own functions.
  const Function* function(const NodeProto& node) const;

  // Counts one node as translated. Functions and loops can make a small file stand for any number.
  void count_node();

  const OperatorTable operators = operator_table();
  TensorReader& tensors;
  const int64_t opset;
  // The sizes that the model is compiled for.
  std::vector<SymbolRange> ranges;

 private:
  LoadedGraph load(GraphProto proto);
  void refuse_unknown_operators(const GraphProto& graph) const;

  std::map<std::array<std::string_view, 3>, Function> functions_;
  std::map<const char*, LoadedGraph> graphs_;
  LoadedGraph main_;
  int64_t nodes_left_ = 0;
};

}  // namespace quench::onnx
