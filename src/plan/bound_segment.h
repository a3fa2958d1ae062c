// A segment at known sizes: its kernels, and where its values lie.
#pragma once

#include "plan/device_steps.h"
#include "plan/memory_plan.h"

namespace quench {

struct BoundSegment {
  // Takes the sizes from the workspace. Fails unless they pass the segment's checks. On the CPU,
  // it shares the kernels of `earlier` whose sizes are the same.
  BoundSegment(const Plan& plan, const Segment& segment, const Choices& choices,
               Workspace& workspace, const BoundSegment* earlier);

  std::unique_ptr<BoundKernel> bind(const Step& step, size_t candidate, Workspace& workspace) const;

  // The values of Segment::symbols, in order and by name.
  Extents key;
  Bindings sizes;
  MemoryPlan memory;
  // For each of Segment::generated.
  std::vector<Tensor> generated;
  std::vector<std::shared_ptr<BoundKernel>> kernels;
  Replays replays;
};

}  // namespace quench
