// Runs a plan segment by segment, at the sizes that the workspace has when each begins.
#pragma once

#include <list>

#include "plan/barriers.h"
#include "plan/bound_segment.h"

namespace quench {

class Execution {
 public:
  // All three must outlive this.
  Execution(const Plan& plan, const Choices& choices, Workspace& workspace);

  // A segment at sizes that it had lately allocates nothing.
  // Those of `outputs` that are not null are where to compute them; see can_place().
  void run(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs = {});
  // Whether the output is memory of its own that steps write, with no barrier in the plan.
  bool can_place(size_t output) const;
  // It stays there until the next run of this execution.
  const std::byte* output(size_t index) const { return addresses_[outputs_[index]]; }

 private:
  friend class StepRun;

  struct SegmentState {
    // Into Workspace::sizes, for each of Segment::symbols.
    std::vector<const int64_t*> sizes;
    // The last used first.
    std::list<BoundSegment> recent;
    Storage* kept = nullptr;
    std::unique_ptr<Barrier> barrier;
  };

  BoundSegment& bind(const Segment& segment, SegmentState& state);
  void run_segment(const Segment& segment, SegmentState& state,
                   std::span<std::byte* const> outputs);
  void place(const Segment& segment, ValueId value, std::byte* address);
  bool is_needless(const Step& step) const;
  void replay(const Segment& segment, BoundSegment& bound);
  // It is valid until the next call.
  Launch launch_of(const Step& step, Fault& fault);
  void run_step(const Step& step, const BoundKernel& kernel);

  const Plan& plan_;
  const Choices& choices_;
  Workspace& workspace_;
  std::vector<SegmentState> states_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<const std::byte*> addresses_;
  std::vector<const std::byte*> step_inputs_;
  std::vector<std::byte*> step_outputs_;
  std::byte* device_scratch_ = nullptr;
  std::vector<const std::byte*> replay_addresses_;
};

// A step whose operands are ready, as a hook sees it. It is valid until a run at other sizes.
class StepRun {
 public:
  StepRun(Execution& execution, const BoundSegment& segment, const Step& step,
          const BoundKernel& kernel)
      : execution_(&execution), segment_(&segment), step_(&step), kernel_(&kernel) {}

  const Step& step() const { return *step_; }
  const Bindings& sizes() const { return segment_->sizes; }

  std::unique_ptr<BoundKernel> bind(size_t candidate) const;
  void run(const BoundKernel& kernel) const { execution_->run_step(*step_, kernel); }
  // With the kernel that was chosen for it.
  void run() const { run(*kernel_); }

  // These three are for a plan with an accelerator. The first gives null if it is not available.
  std::unique_ptr<DeviceKernel> bind(const DeviceCandidate& candidate) const;
  std::unique_ptr<BoundKernel> bind_through_host() const;
  double seconds(const DeviceKernel& kernel) const;
  // Runs the chosen kernel, on any device, and gives its time.
  double seconds() const;

  // Copies on the host, as flat lists. Of one with over `most_bytes`, a few stretches may do.
  std::vector<Tensor> results(size_t most_bytes = SIZE_MAX) const;
  void fill_results(std::byte byte) const;

 private:
  std::byte* result_address(size_t index) const;

  Execution* execution_;
  const BoundSegment* segment_;
  const Step* step_;
  const BoundKernel* kernel_;
};

}  // namespace quench
