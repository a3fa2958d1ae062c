// One session's work on a GPU.
#pragma once

#include "cuda/kernel_store.h"
#include "cuda/weights.h"

namespace quench::cuda {

// The only kind of candidate that a GPU's queue is given.
struct GpuCandidate : DeviceCandidate {
  explicit GpuCandidate(StepCandidate own) : candidate(std::move(own)) { name = candidate.name; }

  static const StepCandidate& of(const DeviceCandidate& candidate) {
    return dynamic_cast<const GpuCandidate&>(candidate).candidate;
  }

  StepCandidate candidate;
};

// `kernels` and `weights` must outlive it.
std::unique_ptr<Queue> make_queue(const Device& device, KernelStore& kernels, Weights& weights);

}  // namespace quench::cuda
