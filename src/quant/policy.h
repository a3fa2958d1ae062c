// Which layers a scheme quantizes on a target, and in what form.
#pragma once

#include "quant/layers.h"

namespace quench {

struct Policy {
  Scheme scheme;
  // Whether int8 keeps the bounds of chain_bounds.h.
  bool chain_bounded = false;
  bool is_calibrated = false;
  // For weighing layers against each other.
  Bindings sizes;
  // For a 4-bit scheme.
  int64_t group = GroupedMatMul::kBlock;
  // Whether its products are faster with activations of 8 bits.
  bool rounds_blocks = true;
};

// Gives each layer its scaling and format, or a reason to stay float.
void apply_policy(const Graph& graph, const Policy& policy, std::span<Layer> layers);

}  // namespace quench
