// What a back end implements.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/thread_pool.h"
#include "passes/pipeline.h"
#include "plan/program.h"

namespace quench {

// Kernels do not throw. One that meets a bad index notes it here and goes on.
struct Fault {
  std::atomic<bool> raised = false;
  int64_t index = 0;
  int64_t size = 0;

  // In place of an index: the offsets of a RaggedAttention over `size` tokens are wrong.
  static constexpr int64_t kOffsets = INT64_MIN + 1;

  void raise(int64_t bad_index, int64_t axis_size) {
    if (raised.exchange(true)) return;
    index = bad_index;
    size = axis_size;
  }
};

// Where one run of a step finds its memory.
struct Launch {
  std::span<const std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  ThreadPool& pool;
  // For each thread, as many aligned bytes as the kernel asked for.
  std::span<std::byte* const> scratch;
  Fault& fault;
  // Those of the next step that has any, which a kernel may prefetch.
  std::span<const std::byte> next_weights = {};
};

// A kernel at known sizes. Running it allocates nothing.
class BoundKernel {
 public:
  virtual ~BoundKernel() = default;
  virtual size_t scratch_bytes() const = 0;
  virtual void run(const Launch& launch) const = 0;
};

// One way to run a step.
struct Candidate {
  // Stored in files as the tuner's choice; one that is no longer offered is ignored.
  std::string name;
  std::function<std::unique_ptr<BoundKernel>(const Bindings& bindings, int threads)> bind;
};

struct StepDefinition {
  std::shared_ptr<const Graph> body;
  Program program;
  // For each input, its value if it is a constant.
  std::vector<std::optional<Const>> constants;
};

class Accelerator;

class Backend {
 public:
  virtual ~Backend() = default;

  // Tuning choices hold only where this is the same.
  virtual std::string machine() const = 0;

  // Rewrites what it has no kernel for into what it has, before weights are packed and steps made.
  virtual void adapt(Pipeline& /*pipeline*/) const {}

  // Whether its kernels for GroupedMatMul round blocks to 8 bits, rather than take 16-bit floats.
  virtual bool multiplies_nibbles_in_bytes() const { return false; }

  // A ragged batch is filled up to a multiple of this many tokens, so that few sizes occur.
  virtual int64_t token_multiple() const { return 1; }

  virtual FusionOptions fusion_options() const { return {}; }

  virtual Layout weight_layout(DType dtype, const Extents& shape) const = 0;

  // At least one, the untuned default first. All give the same result but for the order of float
  // sums.
  virtual std::vector<Candidate> candidates(
      const std::shared_ptr<const StepDefinition>& step) const = 0;

  // A new one for a plan, if steps run on a device. Those that it declines run by candidates().
  virtual std::shared_ptr<Accelerator> accelerator() const { return nullptr; }
};

}  // namespace quench
