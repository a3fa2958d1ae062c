#include "onnx/export/export.h"

#include <algorithm>
#include <utility>

#include "onnx/export/emitter.h"
#include "onnx/export/rewrites.h"

namespace quench::onnx {
namespace {

// The first with a scale for each channel.
constexpr int64_t kLowestOpset = 13;

// Drops the nodes that no output needs, and adds what the others read to `needed`.
void prune(DraftGraph& graph, std::set<std::string>& needed) {
  for (const DeclaredTensor& output : graph.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::vector<DraftNode> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (const DraftAttribute& attribute : node->attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<DraftGraph>>(&attribute.value))
        prune(**body, needed);
    }
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

DraftGraph draft_graph(const Graph& graph, Shared& shared) {
  for (const Node* input : graph.inputs()) shared.names.insert(input->as<Input>()->name);
  for (const GraphOutput& output : graph.outputs) shared.names.insert(output.name);
  Emitter e(graph, shared);
  for (const Value input : e.inputs()) e.declare_input(input, input.as<Input>()->name);
  e.emit_nodes();
  for (const GraphOutput& output : graph.outputs)
    e.declare_output(e.value(output.value), output.name);
  return e.finish();
}

}  // namespace

DraftModel draft_model(const Graph& graph, bool lacks_dot_products) {
  const Graph rewritten = within_onnx(graph);
  const bool has_float8 = std::ranges::any_of(
      graph.values, [](const Graph::ValueInfo& value) { return value.type.dtype == DType::kE4M3; });
  // Some operators take their arguments in another way at later opsets, so a rise starts anew.
  for (int64_t opset = kLowestOpset;;) {
    Shared shared = {
        .lacks_dot_products = lacks_dot_products, .avoids_clamps = has_float8, .opset = opset};
    DraftGraph draft = draft_graph(rewritten, shared);
    if (std::exchange(opset, shared.opset) != shared.opset) continue;
    std::set<std::string> needed;
    prune(draft, needed);
    std::erase_if(shared.constants, [&](const NamedTensor& c) { return !needed.contains(c.name); });
    return {std::move(draft), std::move(shared.constants), opset, std::move(shared.nibbles),
            shared.has_matmul_nbits};
  }
}

}  // namespace quench::onnx
