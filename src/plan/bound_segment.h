// A segment at known sizes: its kernels, and where its values lie.
#pragma once

#include "plan/device_steps.h"

namespace quench {

struct BoundSegment {
  // Takes the sizes from the workspace. Fails unless they pass the segment's checks.
  BoundSegment(const Plan& plan, const Segment& segment, const Choices& choices,
               Workspace& workspace);

  std::unique_ptr<BoundKernel> bind(const Step& step, size_t candidate, Workspace& workspace) const;

  struct Place {
    ValueId value = 0;
    // In the segment's own storage rather than in the arena.
    bool is_kept = false;
    size_t offset = 0;
  };

  // The values of Segment::symbols, in order and by name.
  Extents key;
  Bindings sizes;
  std::vector<Place> places;
  size_t arena_bytes = 0;
  size_t kept_bytes = 0;
  // For each of Segment::generated.
  std::vector<Tensor> generated;
  std::vector<std::unique_ptr<BoundKernel>> kernels;
  Replays replays;

 private:
  void lay_out(const Graph& graph, const Segment& segment, int64_t alignment);
};

}  // namespace quench
