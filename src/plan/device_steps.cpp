#include "plan/device_steps.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "plan/host_step.h"

namespace quench {
namespace {

// A caller's allocator hands out a few buffers in turn.
constexpr size_t kMostRecordings = 8;

class IdleKernel : public DeviceKernel {
 public:
  size_t scratch_bytes() const override { return 0; }
  void run(const Launch& /*launch*/) const override {}
  double seconds(const Launch& /*launch*/) const override { return 0; }
};

template <class Action>
auto for_node(const Step& step, const Action& action) {
  return with_context([&] { return "node " + label_of(step.sources); }, action);
}

std::unique_ptr<BoundKernel> bind_first(const Step& step, const DeviceCandidates& candidates,
                                        const Bindings& sizes, Workspace& workspace) {
  if (is_idle(step, sizes)) return std::make_unique<IdleKernel>();
  for (const auto& candidate : candidates) {
    if (auto kernel = bind_on_device(step, *candidate, workspace)) return kernel;
  }
  return for_node(step, [&] { return bind_through_host(step, sizes, workspace); });
}

}  // namespace

Tensor on_device(const Tensor& tensor, Queue& queue) {
  const std::shared_ptr<std::byte> memory = queue.allocate(tensor.byte_size());
  queue.upload(memory.get(), {tensor.data(), tensor.byte_size()});
  return {tensor.dtype(), tensor.shape(), memory.get(), memory};
}

bool is_idle(const Step& step, const Bindings& sizes) {
  const Graph& body = *step.definition->body;
  return std::ranges::all_of(body.outputs, [&](const GraphOutput& output) {
    return std::ranges::any_of(body.type(output.value).shape,
                               [&](const Dim& size) { return size.evaluate(sizes) <= 0; });
  });
}

DeviceCandidates ranked_candidates(const Accelerator& accelerator, const Step& step,
                                   const Bindings& sizes, const Choices& choices) {
  if (is_idle(step, sizes)) return {};
  DeviceCandidates candidates = for_node(step, [&] { return accelerator.candidates(step, sizes); });
  if (candidates.empty()) return {};
  std::vector<std::string_view> names;
  for (const auto& candidate : candidates) names.emplace_back(candidate->name);
  const int64_t rows = step.definition->program.space.rows.evaluate(sizes);
  const auto chosen = candidates.begin() + choices.find(step.hash, names, rows, 1);
  std::rotate(candidates.begin(), chosen, chosen + 1);
  const auto is_at_hand = [&](const auto& candidate) { return accelerator.is_at_hand(*candidate); };
  if (!is_at_hand(candidates[0]) && !accelerator.compiler_obstacle().empty())
    std::stable_partition(candidates.begin(), candidates.end(), is_at_hand);
  return candidates;
}

std::unique_ptr<DeviceKernel> bind_on_device(const Step& step, const DeviceCandidate& candidate,
                                             Workspace& workspace) {
  return for_node(step, [&] {
    std::unique_ptr<DeviceKernel> kernel = workspace.queue->bind(step, candidate);
    if (kernel) workspace.device_scratch.reserve(kernel->scratch_bytes());
    return kernel;
  });
}

std::vector<std::shared_ptr<BoundKernel>> bind_on_device(Accelerator& accelerator,
                                                         std::span<const Step> steps,
                                                         const Bindings& sizes,
                                                         const Choices& choices,
                                                         Workspace& workspace) {
  std::vector<DeviceCandidates> ranked;
  DeviceCandidates chosen;
  for (const Step& step : steps) {
    ranked.push_back(ranked_candidates(accelerator, step, sizes, choices));
    if (!ranked.back().empty()) chosen.push_back(ranked.back()[0]);
  }
  accelerator.compile(chosen, INFINITY);
  std::vector<std::shared_ptr<BoundKernel>> kernels;
  for (size_t i = 0; i < steps.size(); ++i)
    kernels.push_back(bind_first(steps[i], ranked[i], sizes, workspace));
  return kernels;
}

void Replays::run(Queue& queue, std::span<const std::shared_ptr<BoundKernel>> kernels,
                  std::span<const std::byte* const> addresses,
                  const std::function<void(size_t)>& run_step) {
  const auto known = std::ranges::find_if(recent_, [&](const Recording& recording) {
    return std::ranges::equal(recording.addresses, addresses);
  });
  if (known == recent_.end()) {
    if (recent_.size() == kMostRecordings) recent_.pop_back();
    recent_.push_front({{addresses.begin(), addresses.end()}, {}});
    for (size_t i = 0; i < kernels.size(); ++i) run_step(i);
    return;
  }
  recent_.splice(recent_.begin(), recent_, known);
  if (known->stretches.empty()) known->stretches = record(queue, kernels, run_step);
  for (const Stretch& stretch : known->stretches) {
    if (stretch.replay) {
      stretch.replay();
    } else {
      run_step(stretch.first);
    }
  }
}

std::vector<Replays::Stretch> Replays::record(Queue& queue,
                                              std::span<const std::shared_ptr<BoundKernel>> kernels,
                                              const std::function<void(size_t)>& run_step) {
  std::vector<Stretch> stretches;
  for (size_t first = 0; first < kernels.size();) {
    size_t end = first;
    while (end < kernels.size() && dynamic_cast<const DeviceKernel*>(kernels[end].get()) != nullptr)
      ++end;
    stretches.push_back({first, {}});
    if (end > first) {
      stretches.back().replay = queue.record([&] {
        for (size_t i = first; i < end; ++i) run_step(i);
      });
    }
    first = std::max(end, first + 1);
  }
  return stretches;
}

}  // namespace quench
