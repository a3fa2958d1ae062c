#include "ir/verify.h"

#include "base/fail.h"
#include "base/text.h"
#include "ir/infer.h"

namespace quench {
namespace {

void verify_nodes(const Graph& graph, std::set<std::string>& symbols) {
  ValueId defined = 0;
  for (const Node& node : graph.nodes) {
    const auto expect = [&](bool condition, std::string_view problem) {
      if (!condition)
        fail(ErrorCode::kInvalidModel, "%{} ({}) {}", node.output, name_of(node.op), problem);
    };
    expect(node.output == defined && defined + node.output_count <= std::ssize(graph.values),
           "is numbered out of order");
    std::vector<Type> operands;
    for (const ValueId input : node.inputs) {
      expect(input >= 0 && input < defined, "uses a value before it is defined");
      operands.push_back(graph.type(input));
    }
    if (const auto* fused = node.as<Fused>(); fused != nullptr && fused->body != nullptr) {
      verify_nodes(*fused->body, symbols);
    }
    std::vector<Check> checks;
    const std::vector<Type> types = infer(node.op, operands, checks);
    expect(std::ssize(types) == node.output_count, "has the wrong number of results");
    for (const Type& type : types) {
      expect(&graph.producer(defined) == &node && graph.type(defined) == type,
             "has the wrong type");
      for (const Dim& size : type.shape) size.collect_symbols(symbols);
      ++defined;
    }
  }
  for (const GraphOutput& output : graph.outputs) {
    if (output.value < 0 || output.value >= defined) {
      fail(ErrorCode::kInvalidModel, "output {} is not defined", quote(output.name));
    }
  }
}

void verify_distinct(std::set<std::string>& seen, const std::string& name, std::string_view what) {
  if (!seen.insert(name).second)
    fail(ErrorCode::kInvalidModel, "two {} are named {}", what, quote(name));
}

}  // namespace

void verify(const Graph& graph) {
  std::set<std::string> unbound;
  verify_nodes(graph, unbound);
  std::set<std::string> input_names;
  for (const Node* node : graph.inputs()) {
    verify_distinct(input_names, node->as<Input>()->name, "inputs");
    for (const Dim& size : node->as<Input>()->shape) {
      if (const std::string* symbol = size.symbol_name()) unbound.erase(*symbol);
    }
  }
  if (!unbound.empty())
    fail(ErrorCode::kInvalidModel, "no input gives the size {}", *unbound.begin());
  std::set<std::string> output_names;
  for (const GraphOutput& output : graph.outputs)
    verify_distinct(output_names, output.name, "outputs");
}

}  // namespace quench
