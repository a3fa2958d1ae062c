// Brings a run's inputs to where a device's kernels can read them, and its outputs to the host.
#pragma once

#include <array>

#include "plan/workspace.h"

namespace quench {

class Transfers {
 public:
  explicit Transfers(Workspace& workspace);

  // Through pinned memory. The tensors may change once this returns. Those that lie at one of
  // `places` are on the device and stay there, as they do in download().
  void upload(std::span<const Tensor> inputs, std::span<std::byte* const> places,
              std::vector<const std::byte*>& addresses);
  // For tensors on the device. Those that are misaligned, or that a run overwrites, are copied.
  void adopt(std::span<const Tensor> inputs, std::vector<const std::byte*>& addresses);
  // Makes tensors on the device refer to copies on the host, which last until the next download.
  // Waits.
  void download(std::span<Tensor> outputs, std::span<std::byte* const> places);

 private:
  void stage(std::byte* to, std::byte* pinned, std::span<const std::byte> from) const;

  Workspace& workspace_;
  // An output can be an input itself, and then be given back as another.
  std::array<Storage*, 2> inputs_;
  Storage pinned_inputs_;
  Storage pinned_outputs_;
};

}  // namespace quench
