// How a step becomes kernels: what the back end asks, and what each kind of step answers.
#pragma once

#include <optional>

#include "cuda/kernel.h"
#include "passes/pipeline.h"
#include "plan/backend.h"

namespace quench::cuda {

// A step at known sizes, at which its outputs are not all empty.
struct StepRequest {
  std::shared_ptr<const StepDefinition> step;
  Bindings sizes;
  Gpu gpu;
  // Lets the f32 operands of products, convolutions and attention be rounded to TF32.
  bool tf32 = false;
};

// Made on the host from a step's constants, once for a model, and kept on the device.
struct DerivedWeights {
  // Tells it from others of the same step. Candidates that give the same name share one copy.
  std::string name;
  std::function<Tensor()> make;
};

// The bytes of StepCall::counters.
inline constexpr size_t kCounterBytes = size_t{64} << 10;

// Where one run of a step finds its memory. Outputs overlap nothing else.
struct StepCall {
  const Stream& stream;
  // In the order of StepCandidate::sources.
  std::span<const Kernel> kernels;
  // A constant is there as Const::stored has it, since before the run began.
  std::span<const Address> inputs;
  // Rows lie as plan/store_layout.h says.
  std::span<const Address> outputs;
  // In the order of StepCandidate::derived.
  std::span<const Address> derived;
  // On a 256-byte boundary. Other steps use it too, so it is touched only after
  // await_earlier_kernels(), as is all else but constants and derived weights.
  Address workspace = 0;
  // Zeros, which the step must leave as zeros.
  Address counters = 0;
  // For raise_fault() of kernels/fault.cuh.
  Address fault = 0;
  // It alternates from step to step.
  Direction direction = Direction::kForwards;
};

// One way to run a step. Making it needs no GPU, and takes only microseconds.
struct StepCandidate {
  // Stored in files as the tuner's choice, so it is the same at other sizes where that makes sense.
  std::string name;
  // Each new text costs a compilation, so symbolic sizes belong in the kernel's parameters.
  std::vector<Source> sources;
  // Runs inside a Device::Scope and mostly while a graph is recorded: it may only put work in the
  // stream, and must neither wait nor allocate device memory.
  std::function<void(const StepCall& call)> enqueue;
  size_t workspace_bytes = 0;
  std::vector<DerivedWeights> derived = {};
  // For a library's kernels. Runs once, inside a Device::Scope, before `enqueue` and only if the
  // candidate is to be timed or used. Gives the workspace's bytes in place of `workspace_bytes`. If
  // it gives none, or fails, the next candidate takes over.
  std::function<std::optional<size_t>(const Device& device)> set_up = {};
};

// The default at these sizes first; the tuner compiles and times them in order, while it has time.
// All give the same result but for the order of float sums. If there is none, the host runs the
// step.
std::vector<StepCandidate> step_candidates(const StepRequest& request);

// As Backend::adapt and Backend::weight_layout.
void adapt_graph(Pipeline& pipeline, const Gpu& gpu, bool tf32);
Layout weight_layout(DType dtype, const Extents& shape);

}  // namespace quench::cuda
