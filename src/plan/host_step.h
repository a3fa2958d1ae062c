// Steps that the host runs for a device.
#pragma once

#include "plan/workspace.h"

namespace quench {

// The default of `host` for a step whose weights have another back end's layout. It reads constants
// from the step, rather than from Launch::inputs.
Candidate host_candidate(std::shared_ptr<const Backend> host,
                         std::shared_ptr<const StepDefinition> step);

// Runs the step's first candidate on copies of operands that lie on the device.
std::unique_ptr<BoundKernel> bind_through_host(const Step& step, const Bindings& sizes,
                                               Workspace& workspace);

}  // namespace quench
