// A plan's constants on the device, and what candidates derive from them.
#pragma once

#include <map>
#include <mutex>

#include "cuda/step.h"

namespace quench::cuda {

// Each is uploaded once, and is all there when the call returns. Any thread may use it.
class Weights {
 public:
  explicit Weights(const Device& device) : stream_(device) {}

  Buffer constant(const Tensor& tensor);
  Buffer derived(const StepDefinition& step, const DerivedWeights& weights);
  // Of all constants.
  size_t bytes() const;

 private:
  Buffer upload(const Tensor& tensor) const;

  Stream stream_;
  mutable std::mutex mutex_;
  // The plan keeps both kinds of key alive.
  std::map<std::pair<const std::byte*, size_t>, Buffer> constants_;
  std::map<std::pair<const StepDefinition*, std::string>, Buffer> derived_;
  size_t bytes_ = 0;
};

}  // namespace quench::cuda
