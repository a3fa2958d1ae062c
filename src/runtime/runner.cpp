#include "runtime/runner.h"

#include <algorithm>

#include "ir/bind.h"

namespace quench {
namespace {

constexpr size_t kMostShapes = 64;

}  // namespace

std::span<const Tensor> Runner::run(std::span<const Tensor> inputs) {
  if (std::ranges::any_of(inputs, [&](const Tensor& input) { return workspace_.holds(input); })) {
    std::vector<Tensor> copies;
    for (const Tensor& input : inputs)
      copies.push_back(workspace_.holds(input) ? input.clone() : input);
    return run(copies);
  }
  const auto known = std::ranges::find_if(recent_, [&](const Shaped& shaped) {
    return std::ranges::equal(shaped.types, inputs, [](const auto& type, const Tensor& input) {
      return type.first == input.dtype() && type.second == input.shape();
    });
  });
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
  } else {
    Shaped shaped = {{}, Execution(plan_, choices_, bind_symbols(plan_.graph, inputs), workspace_)};
    for (const Tensor& input : inputs) shaped.types.emplace_back(input.dtype(), input.shape());
    recent_.push_front(std::move(shaped));
    if (recent_.size() > kMostShapes) recent_.pop_back();
    // If the new shape moves the arena, the others follow now rather than in their own runs.
    for (Shaped& each : recent_) each.execution.settle_in_arena();
  }
  return recent_.front().execution.run(inputs);
}

}  // namespace quench
