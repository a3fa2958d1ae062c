// A step's candidate, ready to be put in a stream.
#pragma once

#include "cuda/step.h"
#include "plan/accelerator.h"

namespace quench::cuda {

// What a session's steps share.
struct Lane {
  explicit Lane(const Device& device);

  // Runs `work` with `stream` replaced.
  void divert(const Stream& other, const std::function<void()>& work);
  // Only the session's own stream is ever recorded: the caller's may be one that cannot be.
  LaunchGraph record(const std::function<void()>& work);
  // For each of `count` calls in a row. Waits.
  std::vector<double> time(int count, const std::function<void()>& work) const;

  Stream own;
  // Where work goes now.
  Stream stream;
  Buffer counters;
  // For timing: copies of a step's weights, which its runs read in turn.
  std::optional<Buffer> ring;
};

struct StepResources {
  std::vector<Kernel> kernels = {};
  std::vector<Buffer> derived = {};
  size_t workspace_bytes = 0;
  Address fault = 0;
  // Of the whole plan's weights.
  size_t all_weight_bytes = 0;
};

std::unique_ptr<DeviceKernel> make_bound_step(const Step& step, const StepCandidate& candidate,
                                              StepResources resources, Lane& lane);

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline std::byte* pointer_to(Address address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace quench::cuda
