// Finds a device's kernels that are wrong.
#pragma once

#include <set>

#include "plan/execution.h"

namespace quench {

// As a hook, it runs every candidate of each kind of step, and compares it with the host's kernel.
class Audit {
 public:
  explicit Audit(Accelerator& accelerator) : accelerator_(accelerator) {}

  void visit(const StepRun& run);
  // Fails with a line for each that has differed since the last call.
  void report();

 private:
  Accelerator& accelerator_;
  std::set<std::pair<uint64_t, Bindings>> seen_;
  std::string findings_;
};

}  // namespace quench
