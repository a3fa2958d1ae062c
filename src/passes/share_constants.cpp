#include "passes/share_constants.h"

#include <algorithm>

#include "base/tensor_pool.h"
#include "ir/symbols.h"

namespace quench {

void share_constants(Pipeline& pipeline) {
  const auto has_bodies = [](const Node& node) { return !bodies_of(node.op).empty(); };
  if (std::ranges::none_of(pipeline.graph().nodes, has_bodies)) return;
  TensorPool pool;
  pipeline.run("share_constants", [&](Graph graph) {
    for (Node& node : graph.nodes) {
      if (auto* constant = std::get_if<Const>(&node.op))
        constant->stored = pool.first_like(constant->stored);
    }
    return graph;
  });
}

}  // namespace quench
