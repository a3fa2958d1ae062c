// Values that are cheaper to compute again in each step that reads them than to store.
#pragma once

#include "ir/graph.h"

namespace quench {

// A widening is a Cast from 8 or 16 bits to f32, with the arithmetic by constants that follows it,
// as in a dequantization. Where only programs read one, each loads the narrow value instead.
class Widenings {
 public:
  explicit Widenings(const Graph& graph);

  bool is_repeated(const Node& node) const { return is_repeated_[node.output]; }
  // The node's operands, with what each repeated value reads in its place.
  std::vector<ValueId> values_read(const Node& node) const;
  // The nodes, each after the repeated ones that it needs.
  std::vector<const Node*> with_repeated(std::span<const Node* const> nodes) const;

 private:
  const Node* repeated_behind(ValueId value) const;
  void append(const Node& node, std::vector<const Node*>& nodes) const;

  const Graph& graph_;
  std::vector<bool> is_repeated_;
};

}  // namespace quench
