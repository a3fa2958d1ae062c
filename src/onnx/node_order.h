// Walking and ordering nodes, with the graphs that they hold.
#pragma once

#include <functional>

#include "onnx/proto.h"

namespace quench::onnx {

// Of graphs and function calls inside one another.
inline constexpr int kDeepestNesting = 30;

// Visits `node` and the nodes in its graphs.
void visit_nested(const NodeProto& node, const std::function<void(const NodeProto&)>& visit);

// Puts each node after those whose outputs it reads; some converters do not. Nodes that are in
// order stay so. A cycle is left for the importer to report.
void sort_nodes(std::vector<NodeProto>& nodes);

}  // namespace quench::onnx
