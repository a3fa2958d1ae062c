#include <algorithm>

#include "plan/execution.h"
#include "plan/store_layout.h"

namespace quench {

std::unique_ptr<BoundKernel> StepRun::bind(size_t candidate) const {
  return segment_->bind(*step_, candidate, execution_->workspace_);
}

std::vector<StepRun::Result> StepRun::locate_results() const {
  const ValueId first = execution_->plan_.graph.nodes[step_->node].output;
  const Program& program = step_->definition->program;
  std::vector<Result> results;
  for (size_t i = 0; i < program.stores.size(); ++i) {
    auto* data = const_cast<std::byte*>(execution_->addresses_[first + i]);
    results.push_back({program.instructions[program.stores[i]].dtype,
                       StoreLayout(program, i, sizes()).slabs_at(data)});
  }
  return results;
}

std::vector<Tensor> StepRun::results() const {
  std::vector<Tensor> copies;
  for (const auto& [dtype, slabs] : locate_results()) {
    const size_t bytes = slabs.empty() ? 0 : slabs.size() * slabs[0].size();
    std::byte* to =
        copies.emplace_back(dtype, Extents{static_cast<int64_t>(bytes / size_of(dtype))})
            .mutable_data();
    for (const std::span<std::byte> slab : slabs) to = std::ranges::copy(slab, to).out;
  }
  return copies;
}

void StepRun::fill_results(std::byte byte) const {
  for (const Result& result : locate_results()) {
    for (const std::span<std::byte> slab : result.slabs) std::ranges::fill(slab, byte);
  }
}

}  // namespace quench
