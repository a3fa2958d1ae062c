#include <algorithm>

#include "base/stopwatch.h"
#include "plan/execution.h"
#include "plan/host_step.h"
#include "plan/store_layout.h"

namespace quench {
namespace {

// Evenly spaced, from the first element through the last.
Tensor stretches_of(std::span<const std::byte> value, DType dtype, size_t most_bytes,
                    Workspace& workspace) {
  constexpr size_t kStretches = 8;
  const size_t width = size_of(dtype);
  const size_t length = most_bytes / kStretches / width;
  Tensor copy(dtype, {static_cast<int64_t>(kStretches * length)});
  for (size_t i = 0; i < kStretches; ++i) {
    const size_t start = (value.size() / width - length) * i / (kStretches - 1);
    std::copy_n(workspace.fetch(&value[start * width], length * width), length * width,
                copy.mutable_data() + i * length * width);
  }
  return copy;
}

}  // namespace

std::unique_ptr<BoundKernel> StepRun::bind(size_t candidate) const {
  return segment_->bind(*step_, candidate, execution_->workspace_);
}

std::unique_ptr<DeviceKernel> StepRun::bind(const DeviceCandidate& candidate) const {
  return bind_on_device(*step_, candidate, execution_->workspace_);
}

std::unique_ptr<BoundKernel> StepRun::bind_through_host() const {
  return quench::bind_through_host(*step_, sizes(), execution_->workspace_);
}

double StepRun::seconds(const DeviceKernel& kernel) const {
  Fault fault;
  return kernel.seconds(execution_->launch_of(*step_, fault));
}

double StepRun::seconds() const {
  if (const auto* kernel = dynamic_cast<const DeviceKernel*>(kernel_)) return seconds(*kernel);
  if (execution_->workspace_.queue) execution_->workspace_.queue->wait();
  const Stopwatch stopwatch;
  run();
  return stopwatch.seconds();
}

std::byte* StepRun::result_address(size_t index) const {
  const ValueId first = execution_->plan_.graph.nodes[step_->node].output;
  return const_cast<std::byte*>(execution_->addresses_[first + index]);
}

std::vector<Tensor> StepRun::results(size_t most_bytes) const {
  const Program& program = step_->definition->program;
  std::vector<Tensor> copies;
  for (size_t i = 0; i < program.stores.size(); ++i) {
    const DType dtype = program.instructions[program.stores[i]].dtype;
    const StoreLayout layout(program, i, sizes());
    if (!layout.has_gaps() && static_cast<size_t>(layout.extent()) > most_bytes) {
      copies.push_back(stretches_of({result_address(i), static_cast<size_t>(layout.extent())},
                                    dtype, most_bytes, execution_->workspace_));
      continue;
    }
    const std::vector<std::span<std::byte>> slabs = layout.slabs_at(
        const_cast<std::byte*>(execution_->workspace_.fetch(result_address(i), layout.extent())));
    const size_t bytes = slabs.empty() ? 0 : slabs.size() * slabs[0].size();
    std::byte* to =
        copies.emplace_back(dtype, Extents{static_cast<int64_t>(bytes / size_of(dtype))})
            .mutable_data();
    for (const std::span<std::byte> slab : slabs) to = std::ranges::copy(slab, to).out;
  }
  return copies;
}

void StepRun::fill_results(std::byte byte) const {
  const Program& program = step_->definition->program;
  Workspace& workspace = execution_->workspace_;
  for (size_t i = 0; i < program.stores.size(); ++i) {
    const StoreLayout layout(program, i, sizes());
    const size_t bytes = layout.extent();
    if (workspace.queue && !layout.has_gaps()) {
      workspace.queue->fill({result_address(i), bytes}, byte);
      continue;
    }
    auto* data = const_cast<std::byte*>(workspace.fetch(result_address(i), bytes));
    for (const std::span<std::byte> slab : layout.slabs_at(data)) std::ranges::fill(slab, byte);
    if (!workspace.queue) continue;
    workspace.queue->upload(result_address(i), {data, bytes});
    workspace.queue->wait();
  }
}

}  // namespace quench
