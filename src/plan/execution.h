// A plan at known sizes, ready to run.
#pragma once

#include "plan/choices.h"

namespace quench {

// The threads and memory that one run at a time uses. Executions of several shapes may share one.
class Workspace {
 public:
  explicit Workspace(int threads) : pool(threads), scratch(pool.threads()) {}

  // Growing moves the memory, and loses what it held.
  void reserve_arena(size_t bytes);
  void reserve_scratch(size_t bytes_per_thread);
  // Whether a run may overwrite the tensor's elements.
  bool holds(const Tensor& tensor) const;

  ThreadPool pool;
  std::shared_ptr<std::byte> arena;
  std::vector<std::byte*> scratch;

 private:
  size_t arena_bytes_ = 0;
  size_t scratch_bytes_ = 0;
  std::shared_ptr<std::byte> scratch_memory_;
};

class Execution {
 public:
  // `bindings` must have passed the graph's checks. The plan and the workspace must outlive this.
  Execution(const Plan& plan, const Choices& choices, Bindings bindings, Workspace& workspace);

  // The outputs lie in the workspace until its next run. Allocates nothing unless the arena moved.
  std::span<const Tensor> run(std::span<const Tensor> inputs);

  // Does the allocating ahead of a run: makes the arena large enough, and follows it if it moved.
  void settle_in_arena();

  // A run in parts, for the tuner: start(), then each step in order with any kernel bound for
  // it.
  void start(std::span<const Tensor> inputs);
  std::unique_ptr<BoundKernel> bind_candidate(size_t step, size_t candidate);
  void run_step(size_t step, const BoundKernel& kernel);
  // Views of what the step has just written.
  std::vector<Tensor> results_of(size_t step) const;

 private:
  void lay_out_buffers();
  Tensor view_of(ValueId value) const;

  const Plan& plan_;
  const Bindings bindings_;
  Workspace& workspace_;
  std::vector<std::unique_ptr<BoundKernel>> kernels_;
  std::vector<ValueId> inputs_;
  // Iota and FromDims, at these sizes.
  std::vector<Tensor> generated_;
  // Of the values that steps compute.
  std::vector<std::pair<ValueId, size_t>> offsets_;
  std::vector<const std::byte*> addresses_;
  size_t arena_bytes_ = 0;
  // Where the arena was when addresses_ and outputs_ were made.
  std::byte* arena_ = nullptr;
  std::vector<Tensor> outputs_;
  std::vector<const std::byte*> step_inputs_;
  std::vector<std::byte*> step_outputs_;
};

}  // namespace quench
