#include "cuda/queue.h"

#include <algorithm>

#include "base/fail.h"
#include "cuda/bound_step.h"
#include "cuda/kernels/fault.cuh"
#include "ir/evaluate.h"

namespace quench::cuda {
namespace {

constexpr int kDevicePointer = 3;

// A record for each step, in the order in which they first ran.
class Faults {
 public:
  Address address_for(const Device& device, const Step& step) {
    const size_t index = std::ranges::find(steps_, &step) - steps_.begin();
    if (index == steps_.size()) {
      if (index % kBlock == 0)
        blocks_.push_back(allocate_pinned(device, kBlock * sizeof(FaultRecord)));
      record(index) = {};
      steps_.push_back(&step);
    }
    return address_of(&record(index));
  }

  bool has_any() const {
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (record(i).raised != 0) return true;
    }
    return false;
  }

  // Fails for the first, and forgets them all. No kernel may be running.
  void report() {
    for (size_t i = 0; i < steps_.size(); ++i) {
      const FaultRecord fault = record(i);
      if (fault.raised == 0) continue;
      for (size_t later = i; later < steps_.size(); ++later) record(later) = {};
      with_context([&] { return "node " + label_of(steps_[i]->sources); },
                   [&] {
                     if (fault.index == FaultRecord::kOffsets) check_offsets({}, fault.size);
                     fail_on_index(fault.index, fault.size);
                   });
    }
  }

 private:
  static constexpr size_t kBlock = 1024;

  FaultRecord& record(size_t index) const {
    return reinterpret_cast<FaultRecord*>(blocks_[index / kBlock].get())[index % kBlock];
  }

  std::vector<const Step*> steps_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
};

class GpuQueue : public Queue {
 public:
  GpuQueue(const Device& device, KernelStore& kernels, Weights& weights)
      : device_(device),
        kernels_(kernels),
        weights_(weights),
        lane_(device),
        handover_(lane_.own) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const auto buffer = std::make_shared<Buffer>(device_, std::max<size_t>(bytes, 1));
    return {buffer, pointer_to(buffer->address())};
  }

  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override {
    return cuda::allocate_pinned(device_, bytes);
  }

  bool can_reach(const std::byte* address) const override {
    const Device::Scope scope(device_);
    Address seen = 0;
    return driver().pointer_attribute(&seen, kDevicePointer, address_of(address)) == 0;
  }

  const std::byte* constant(const Tensor& tensor) override {
    return pointer_to(weights_.constant(tensor).address());
  }

  void upload(std::byte* to, std::span<const std::byte> from) override {
    lane_.stream.upload(address_of(to), from);
  }
  void download(std::span<std::byte> to, const std::byte* from) override {
    lane_.stream.download(to, address_of(from));
  }
  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    lane_.stream.copy(address_of(to), address_of(from), bytes);
  }
  void copy_runs(std::byte* to, const std::byte* from, const Runs& runs) override {
    lane_.stream.copy_runs({.from = {.device = address_of(from), .pitch = runs.pitch},
                            .to = {.device = address_of(to), .pitch = runs.pitch},
                            .bytes = runs.bytes,
                            .count = runs.count});
  }
  void fill(std::span<std::byte> to, std::byte value) override {
    lane_.stream.fill(address_of(to.data()), value, to.size());
  }

  void wait() override {
    lane_.stream.synchronize();
    faults_.report();
  }

  std::unique_ptr<DeviceKernel> bind(const Step& step, const DeviceCandidate& given) override {
    const StepCandidate& candidate = GpuCandidate::of(given);
    const std::optional<size_t> workspace_bytes = set_up(candidate);
    if (!workspace_bytes) return nullptr;
    StepResources resources = {.workspace_bytes = *workspace_bytes,
                               .fault = faults_.address_for(device_, step),
                               .all_weight_bytes = weights_.bytes()};
    for (const Source& source : candidate.sources)
      resources.kernels.push_back(kernels_.load(device_, source));
    for (const DerivedWeights& derived : candidate.derived)
      resources.derived.push_back(weights_.derived(*step.definition, derived));
    return make_bound_step(step, candidate, std::move(resources), lane_);
  }

  std::function<void()> record(const std::function<void()>& work) override {
    return [this, graph = lane_.record(work)] { graph.launch(lane_.stream); };
  }

  // Between calls, the session's own stream stands for all work so far.
  void run_in(void* stream, const std::function<void()>& work) override {
    if (faults_.has_any()) with_context([] { return "an earlier run"; }, [&] { wait(); });
    const Stream borrowed(device_, stream);
    const auto hand_over = [&](const Stream& from, const Stream& to) {
      handover_.mark(from);
      handover_.hold_back(to);
    };
    hand_over(lane_.own, borrowed);
    try {
      lane_.divert(borrowed, work);
    } catch (...) {
      hand_over(borrowed, lane_.own);
      throw;
    }
    hand_over(borrowed, lane_.own);
  }

  std::vector<double> time(int count, const std::function<void()>& work) override {
    std::vector<double> seconds = lane_.time(count, work);
    wait();
    return seconds;
  }

 private:
  std::optional<size_t> set_up(const StepCandidate& candidate) const {
    if (!candidate.set_up) return candidate.workspace_bytes;
    const Device::Scope scope(device_);
    try {
      return candidate.set_up(device_);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Device device_;
  KernelStore& kernels_;
  Weights& weights_;
  Faults faults_;
  Lane lane_;
  Event handover_;
};

}  // namespace

std::unique_ptr<Queue> make_queue(const Device& device, KernelStore& kernels, Weights& weights) {
  return std::make_unique<GpuQueue>(device, kernels, weights);
}

}  // namespace quench::cuda
