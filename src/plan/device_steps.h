// Choosing, binding and replaying the kernels of a segment on a device.
#pragma once

#include <list>

#include "plan/choices.h"
#include "plan/workspace.h"

namespace quench {

// A copy whose elements are in the device's memory.
Tensor on_device(const Tensor& tensor, Queue& queue);

// Whether the step has no result to compute at these sizes.
bool is_idle(const Step& step, const Bindings& sizes);

// The step's candidates on the device, in the order in which to try them: the tuner's choice or the
// default, unless there is no compiler and only others are at hand. None if it is idle.
DeviceCandidates ranked_candidates(const Accelerator& accelerator, const Step& step,
                                   const Bindings& sizes, const Choices& choices);

// Null if it is not available.
std::unique_ptr<DeviceKernel> bind_on_device(const Step& step, const DeviceCandidate& candidate,
                                             Workspace& workspace);

// A kernel for each step. Those that the device declines go through the host.
std::vector<std::shared_ptr<BoundKernel>> bind_on_device(Accelerator& accelerator,
                                                         std::span<const Step> steps,
                                                         const Bindings& sizes,
                                                         const Choices& choices,
                                                         Workspace& workspace);

// A segment's kernels as recordings, each of which holds for one set of addresses. A set is
// recorded when it comes the second time, so addresses that never return cost no recording.
class Replays {
 public:
  // `addresses` are all that the kernels use. `run_step` runs the kernel of that index.
  void run(Queue& queue, std::span<const std::shared_ptr<BoundKernel>> kernels,
           std::span<const std::byte* const> addresses,
           const std::function<void(size_t)>& run_step);

 private:
  // Kernels of the device from `first` on, or else the one kernel of the host.
  struct Stretch {
    size_t first = 0;
    std::function<void()> replay;
  };
  struct Recording {
    std::vector<const std::byte*> addresses;
    std::vector<Stretch> stretches;
  };

  static std::vector<Stretch> record(Queue& queue,
                                     std::span<const std::shared_ptr<BoundKernel>> kernels,
                                     const std::function<void(size_t)>& run_step);

  // The last used first.
  std::list<Recording> recent_;
};

}  // namespace quench
