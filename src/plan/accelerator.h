// What a back end adds if its kernels run on a device with memory of its own. Addresses in that
// memory are passed as pointers, which the host must not follow.
#pragma once

#include "plan/plan.h"

namespace quench {

// Running it puts it in its queue. Launch::scratch has one entry, on the device.
class DeviceKernel : public BoundKernel {
 public:
  // Of one among many runs in a row, with weights as cold as a run of the whole plan leaves them.
  virtual double seconds(const Launch& launch) const = 0;
};

// One way to run a step on the device, at known sizes.
struct DeviceCandidate {
  virtual ~DeviceCandidate() = default;
  std::string name;
};
using DeviceCandidates = std::vector<std::shared_ptr<const DeviceCandidate>>;

// A kernel in machine code.
struct KernelImage {
  // Of all that it was compiled from and for.
  uint64_t key = 0;
  std::string image;
  // Files hold neither.
  std::string source = {};
  std::string log = {};
};

// One session's work on the device, which runs in order. Calls return before it has run, unless
// they say that they wait; those that wait also report bad indices and the device's errors.
class Queue {
 public:
  static constexpr size_t kAlignment = 256;

  virtual ~Queue() = default;

  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  // Host memory that the device copies to and from at full speed, and in the background.
  virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) = 0;
  virtual bool can_reach(const std::byte* address) const = 0;
  // Its copy on the device, which all sessions share.
  virtual const std::byte* constant(const Tensor& tensor) = 0;

  // Unless the host's memory is pinned, these two have finished with it when they return.
  virtual void upload(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  struct Runs {
    size_t count = 0;
    size_t bytes = 0;
    // From one's start to the next's.
    size_t pitch = 0;
  };
  virtual void copy_runs(std::byte* to, const std::byte* from, const Runs& runs) = 0;
  virtual void fill(std::span<std::byte> to, std::byte value) = 0;
  virtual void wait() = 0;

  // Null if the candidate turns out not to be available, as when a library is missing.
  virtual std::unique_ptr<DeviceKernel> bind(const Step& step,
                                             const DeviceCandidate& candidate) = 0;

  // Records, rather than runs, the kernels that `work` runs. Calling the result runs them all for
  // the price of one launch.
  virtual std::function<void()> record(const std::function<void()>& work) = 0;

  // Does `work` in the caller's stream, after all earlier work of this queue and before all later.
  // Fails instead if earlier work is known to have met a bad index.
  virtual void run_in(void* stream, const std::function<void()>& work) = 0;

  // The device's time for each of `count` calls of `work` in a row. Waits.
  virtual std::vector<double> time(int count, const std::function<void()>& work) = 0;
};

// What all sessions of one plan share. Only open() needs the device to be there.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // As --device takes it.
  virtual std::string name() const = 0;
  // Why the device cannot be used, or empty.
  virtual std::string obstacle() const = 0;
  virtual std::unique_ptr<Queue> open() = 0;

  // The untuned default first. None if only the host can run the step.
  virtual DeviceCandidates candidates(const Step& step, const Bindings& sizes) const = 0;
  // For a step that the host runs: graph_of_step(), lowered for the host.
  virtual const Plan& host_plan(const Step& step) = 0;
  // Differs if any of their kernels does.
  virtual uint64_t fingerprint(const DeviceCandidates& candidates) const = 0;

  // Why no new kernels can be compiled, or empty.
  virtual std::string compiler_obstacle() const = 0;
  // Whether its kernels need no compiler.
  virtual bool is_at_hand(const DeviceCandidate& candidate) const = 0;
  // Compiles side by side, and in order, those that are not at hand. None is begun after `seconds`.
  virtual void compile(const DeviceCandidates& candidates, double seconds) = 0;
  // Their kernels, compiled if need be.
  virtual std::vector<KernelImage> images(const DeviceCandidates& candidates) = 0;
};

}  // namespace quench
