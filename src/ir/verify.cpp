#include "ir/verify.h"

#include "base/fail.h"
#include "base/text.h"
#include "ir/infer.h"
#include "ir/symbols.h"

namespace quench {
namespace {

void verify_known(const Symbols& used, const Symbols& known) {
  for (const std::string& symbol : used) {
    if (!known.contains(symbol))
      fail(ErrorCode::kInvalidModel, "no input gives the size {}", symbol);
  }
}

class Verifier {
 public:
  explicit Verifier(const Symbols& input_symbols) : known_(input_symbols), seen_(input_symbols) {}

  // What the graph's barriers define is not known after it.
  void verify_graph(const Graph& graph) {
    ValueId defined = 0;
    for (const Node& node : graph.nodes) {
      verify_node(graph, node, defined);
      defined += node.output_count;
    }
    for (const GraphOutput& output : graph.outputs) {
      if (output.value < 0 || output.value >= defined)
        fail(ErrorCode::kInvalidModel, "output {} is not defined", quote(output.name));
    }
    for (const Check& check : graph.checks) verify_known(symbols_of(check), known_);
    for (const Node& node : graph.nodes) {
      for (const std::string& symbol : defined_symbols(node.op)) known_.erase(symbol);
    }
  }

 private:
  static void expect(const Node& node, bool condition, std::string_view problem) {
    if (!condition)
      fail(ErrorCode::kInvalidModel, "%{} ({}) {}", node.output, name_of(node.op), problem);
  }

  void verify_node(const Graph& graph, const Node& node, ValueId first) {
    expect(node, node.output == first && first + node.output_count <= std::ssize(graph.values),
           "is numbered out of order");
    std::vector<Type> operands;
    for (const ValueId input : node.inputs) {
      expect(node, input >= 0 && input < first, "uses a value before it is defined");
      operands.push_back(graph.type(input));
    }
    std::vector<Check> checks;
    const std::vector<Type> types = infer(node.op, operands, checks);
    expect(node, std::ssize(types) == node.output_count, "has the wrong number of results");
    for (int i = 0; i < node.output_count; ++i) {
      expect(node, &graph.producer(first + i) == &node && graph.type(first + i) == types[i],
             "has the wrong type");
    }
    verify_symbols(node);
  }

  // A type has no symbols but its operands', its attributes' and those that its node defines.
  void verify_symbols(const Node& node) {
    Symbols used;
    collect_symbols(node.op, used);
    verify_known(used, known_);
    for (const std::string& symbol : defined_symbols(node.op)) {
      expect(node, seen_.insert(symbol).second, "defines a size again");
      // An If's bodies come before its symbols have their values.
      if (node.as<If>() == nullptr) known_.insert(symbol);
    }
    if (const auto* fused = node.as<Fused>()) verify_graph(*fused->body);
    for (const Graph* body : bodies_of(node.op)) verify_graph(*body);
    for (const std::string& symbol : defined_symbols(node.op)) known_.insert(symbol);
  }

  Symbols known_;
  Symbols seen_;
};

void verify_distinct(std::set<std::string>& seen, const std::string& name, std::string_view what) {
  if (!seen.insert(name).second)
    fail(ErrorCode::kInvalidModel, "two {} are named {}", what, quote(name));
}

}  // namespace

void verify(const Graph& graph) {
  Symbols input_symbols;
  std::set<std::string> input_names;
  for (const Node* node : graph.inputs()) {
    verify_distinct(input_names, node->as<Input>()->name, "inputs");
    for (const Dim& size : node->as<Input>()->shape) {
      if (const std::string* symbol = size.symbol_name()) input_symbols.insert(*symbol);
    }
  }
  Verifier(input_symbols).verify_graph(graph);
  std::set<std::string> output_names;
  for (const GraphOutput& output : graph.outputs)
    verify_distinct(output_names, output.name, "outputs");
}

}  // namespace quench
