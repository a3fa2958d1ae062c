// What a model is compiled for.
#pragma once

#include "plan/backend.h"

namespace quench {

// A target decides the form of the quantized graph. Any file runs on any CPU.
struct Target {
  std::string name;
  // Whether int8 keeps the bounds of chain_bounds.h, which CPUs without dot products need for
  // speed.
  bool chain_bounded = false;
};

// "cpu" is this machine's kind.
Target target_named(std::string_view name);

// For this machine, within QUENCH_ISA.
std::unique_ptr<Backend> local_backend();

}  // namespace quench
