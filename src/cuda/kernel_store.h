// The kernels that a back end has come by: from a model's file, the disk's cache or the compiler.
#pragma once

#include <cmath>
#include <map>
#include <mutex>

#include "cuda/kernel.h"
#include "plan/accelerator.h"

namespace quench::cuda {

// Any thread may use it.
class KernelStore {
 public:
  // `given` may have kernels of any architecture and any version of quench.
  KernelStore(int architecture, std::span<const KernelImage> given);

  uint64_t key(const Source& source) const;
  bool has(const Source& source) const;

  // Those that it lacks, in order. None is begun after `seconds`.
  void compile(std::span<const Source* const> sources, double seconds);
  // One for each different source.
  std::vector<KernelImage> images(std::span<const Source* const> sources);
  // Always for the same device.
  Kernel load(const Device& device, const Source& source);

 private:
  void compile_missing(std::span<const Source* const> sources, double seconds = INFINITY);

  int architecture_;
  mutable std::mutex mutex_;
  std::map<uint64_t, KernelImage> images_;
  std::map<uint64_t, Kernel> loaded_;
};

}  // namespace quench::cuda
