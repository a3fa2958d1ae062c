// What a model is compiled for.
#pragma once

#include "plan/accelerator.h"

namespace quench {

// A target decides the form of the quantized graph. Any file runs on any device.
struct Target {
  std::string name;
  // Whether int8 keeps the bounds of chain_bounds.h, which CPUs without dot products need for
  // speed.
  bool chain_bounded = false;
  // 90 for cuda:sm_90, and 0 for a CPU.
  int architecture = 0;

  bool is_cuda() const { return architecture != 0; }
};

// "cpu" and "cuda" are this machine's kinds; the latter is that of `device`, if that is a GPU.
Target target_named(std::string_view name, std::string_view device = {});

// For this machine, within QUENCH_ISA.
std::unique_ptr<Backend> local_backend();

// `device` is cpu, cuda or cuda:N, and must be there. If it is empty, it is of the target's kind,
// and a GPU need not be there, though its plans then cannot run. `kernels` are those of a model's
// file.
std::unique_ptr<Backend> backend_for(const Target& target, std::string_view device,
                                     std::string_view precision,
                                     std::span<const KernelImage> kernels = {});

// For a typical GPU of the target's kind, which this machine lacks. Its plans cannot run.
std::unique_ptr<Backend> backend_for_absent(const Target& target, std::string_view precision);

// "cpu" if `device` is empty and this machine has no GPU of the target's kind; otherwise as given,
// or "cuda".
std::string usable_device(const Target& target, std::string_view device);

// Whether QUENCH_CUDA_CANDIDATES asks for all of them to be stored, and checked in every run.
bool wants_all_candidates();

}  // namespace quench
