// Steps that the host runs for a device.
#pragma once

#include "plan/workspace.h"

namespace quench {

// The step as a graph of its own, to be lowered for the host, which fuses and packs in its own way.
// Its first input only names the symbols; the others are the step's that are not constants.
Graph graph_of_step(const Step& step);

// Runs Accelerator::host_plan() on copies of operands that lie on the device.
std::unique_ptr<BoundKernel> bind_through_host(const Step& step, const Bindings& sizes,
                                               Workspace& workspace);

}  // namespace quench
