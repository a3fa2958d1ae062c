#pragma once

#include "cuda/device.h"
#include "plan/accelerator.h"

namespace quench::cuda {

struct BackendOptions {
  // Without one, plans are made for `absent`, and cannot run because of `obstacle`.
  std::optional<Device> device = {};
  int ordinal = 0;
  Gpu absent;
  std::string obstacle = {};
  bool tf32 = false;
  // Leaves every step to the host.
  bool declines_all = false;
  // From a model's file.
  std::span<const KernelImage> kernels = {};
  // For the steps that no kernel takes.
  std::function<Plan(Graph)> lower_for_host;
};

std::unique_ptr<Backend> make_backend(const BackendOptions& options);

}  // namespace quench::cuda
