// Decides which nodes run as one step. This is the only place that knows when fusing is legal.
#pragma once

#include "passes/rules.h"

namespace quench {

// A step works on rows by columns: the last axis, and all the others together.
struct Space {
  Dim rows = 1;
  Dim columns = 1;

  static Space of(const Shape& shape);
  bool operator==(const Space&) const = default;
};

// Where the node's step works: on a row op's operand, and on attention's heads side by side.
Space space_of(const Graph& graph, const Node& node);

struct FusionOptions {
  bool attention_takes_epilogue = false;
};

// Ops that are no part of any step.
inline bool stands_alone(const Op& op) { return is_any<Concat>(op) || is_barrier(op); }

// Ops whose operands can be computed in the same step.
inline bool reads_in_program(const Op& op) {
  return !is_anchor(op) && !stands_alone(op) && !is_any<Gather>(op);
}

// Whether the views between `value` and the node that computes it leave each row where it is.
bool keeps_rows(const Graph& graph, ValueId value);

// Every node but sources and views, once; but those of widening.h in each group that reads them.
// Groups, and the nodes in each, are in an order that can run. A group is one of:
//  - a node that stands alone; no node moves from after a barrier to ahead of it
//  - an anchor, with its epilogue of elementwise ops if it takes one
//  - elementwise ops, row ops, Quantize and Gather over one Space, where a value may also have one
//    column. A Gather's operands come from outside the group.
// The log gets a verdict for each node that reads another group's result.
std::vector<std::vector<const Node*>> fusion_groups(const Graph& graph,
                                                    const FusionOptions& options = {},
                                                    RewriteLog* log = nullptr);

}  // namespace quench
