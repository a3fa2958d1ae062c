// Runs what lies between segments: ToDims, If and Loop.
#pragma once

#include "plan/choices.h"
#include "plan/workspace.h"

namespace quench {

class Barrier {
 public:
  virtual ~Barrier() = default;
  // Finds its operands among the addresses of the graph's values, and enters its results there.
  // Its symbols go to the workspace.
  virtual void run(std::span<const std::byte*> addresses) = 0;
};

std::unique_ptr<Barrier> make_barrier(const Graph& graph, const Node& node,
                                      std::span<const Plan> bodies, const Choices& choices,
                                      Workspace& workspace);

}  // namespace quench
