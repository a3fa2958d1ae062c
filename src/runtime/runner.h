// Runs one plan at changing shapes.
#pragma once

#include <list>

#include "plan/execution.h"

namespace quench {

// For one thread at a time. The plan and the choices must outlive it.
class Runner {
 public:
  Runner(const Plan& plan, const Choices& choices, int threads)
      : plan_(plan), choices_(choices), workspace_(threads) {}

  int threads() const { return workspace_.pool.threads(); }

  // Takes the inputs in the graph's order. The outputs are valid until the next run. At shapes that
  // were seen lately, nothing is allocated, unless an input is an earlier output: that is copied.
  std::span<const Tensor> run(std::span<const Tensor> inputs);

 private:
  struct Shaped {
    std::vector<std::pair<DType, Extents>> types;
    Execution execution;
  };

  const Plan& plan_;
  const Choices& choices_;
  Workspace workspace_;
  // The last used first.
  std::list<Shaped> recent_;
};

}  // namespace quench
