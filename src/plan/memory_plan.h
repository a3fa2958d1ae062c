// Where a segment's values lie at known sizes.
#pragma once

#include "plan/plan.h"

namespace quench {

struct MemoryPlan {
  struct Place {
    ValueId value = 0;
    // In the segment's own storage rather than in the arena.
    bool is_kept = false;
    size_t offset = 0;
  };

  // For each of Segment::buffers, and then for each of Segment::pieces.
  std::vector<Place> places;
  size_t arena_bytes = 0;
  size_t kept_bytes = 0;
};

MemoryPlan plan_memory(const Plan& plan, const Segment& segment, const Bindings& sizes);

}  // namespace quench
