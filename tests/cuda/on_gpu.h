// Fixtures for tests that need NVRTC or a GPU. Without it they are skipped, saying why, unless
// QUENCH_REQUIRE_GPU is set.
#pragma once

#include <optional>

#include "cuda/compiler.h"
#include "cuda/values.h"

namespace quench::cuda {

class WithNvrtc : public testing::Test {
 protected:
  void SetUp() override;
};

class OnGpu : public testing::Test {
 protected:
  void SetUp() override;

  const Stream& stream() const { return *stream_; }
  const Device& device() const { return stream_->device(); }

  // This GPU with so few multiprocessors that a persistent kernel's blocks take many tiles each.
  Gpu small_gpu() const;
  // The least that quench runs on. Its kernels run on any GPU.
  static Gpu oldest_gpu() { return {kOldestArchitecture, 4, 99 << 10}; }

  // The memory lasts until the test ends.
  Address upload(DType element, const Values& values);

  // Filled with a pattern, and with more of it behind that take() expects to find untouched.
  struct Output {
    DType element;
    int64_t count;
    Address address;
  };
  Output make_output(DType element, int64_t count);
  // Reads the values, and restores the pattern.
  Values take(const Output& output) const;

  template <class Call>
  std::vector<Kernel> load(const std::vector<Candidate<Call>>& candidates) const {
    std::vector<Source> sources;
    for (const auto& candidate : candidates) sources.push_back(candidate.source);
    return load(sources);
  }
  std::vector<Kernel> load(std::span<const Source> sources) const;

 private:
  std::optional<Stream> stream_;
  std::optional<Device::Scope> scope_;
  std::vector<Buffer> buffers_;
};

// The first candidate, and every `step`-th from `start` on.
template <class Call>
std::vector<Candidate<Call>> sample(const std::vector<Candidate<Call>>& candidates, size_t step,
                                    size_t start) {
  std::vector<Candidate<Call>> chosen;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (i == 0 || i % step == start % step) chosen.push_back(candidates[i]);
  }
  return chosen;
}

// The message of the Error that `action` throws.
std::string error_of(const std::function<void()>& action);

}  // namespace quench::cuda
