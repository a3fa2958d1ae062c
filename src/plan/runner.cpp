#include "plan/runner.h"

#include <algorithm>

#include "ir/bind.h"

namespace quench {
namespace {

constexpr size_t kMostShapes = 64;

}  // namespace

std::span<const Tensor> Runner::run(std::span<const Tensor> inputs) {
  if (!workspace_.queue &&
      std::ranges::any_of(inputs, [&](const Tensor& input) { return workspace_.holds(input); })) {
    std::vector<Tensor> copies;
    for (const Tensor& input : inputs)
      copies.push_back(workspace_.holds(input) ? input.clone() : input);
    return run(copies);
  }
  Shaped& shaped = find_shapes(inputs);
  addresses_.clear();
  if (workspace_.queue) {
    transfers_.upload(inputs, addresses_);
  } else {
    for (const Tensor& input : inputs) addresses_.push_back(input.data());
  }
  execute(shaped);
  if (workspace_.queue) transfers_.download(shaped.outputs);
  return shaped.outputs;
}

std::span<const Tensor> Runner::run_on_device(std::span<const Tensor> inputs) {
  Shaped& shaped = find_shapes(inputs);
  addresses_.clear();
  transfers_.adopt(inputs, addresses_);
  execute(shaped);
  return shaped.outputs;
}

void Runner::execute(Shaped& shaped) {
  for (const auto& [symbol, size] : shaped.sizes) workspace_.sizes[symbol] = size;
  execution_.run(addresses_);
  for (size_t i = 0; i < shaped.outputs.size(); ++i) point_at_output(i, shaped.outputs[i]);
}

Runner::Shaped& Runner::find_shapes(std::span<const Tensor> inputs) {
  const auto known = std::ranges::find_if(recent_, [&](const Shaped& shaped) {
    return std::ranges::equal(shaped.types, inputs, [](const auto& type, const Tensor& input) {
      return type.first == input.dtype() && type.second == input.shape();
    });
  });
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    return recent_.front();
  }
  Shaped shaped = {
      {}, bind_symbols(plan_.graph, inputs), std::vector<Tensor>(plan_.graph.outputs.size())};
  for (const Tensor& input : inputs) shaped.types.emplace_back(input.dtype(), input.shape());
  if (recent_.size() == kMostShapes) recent_.pop_back();
  return recent_.emplace_front(std::move(shaped));
}

void Runner::point_at_output(size_t index, Tensor& tensor) const {
  const Type& type = plan_.graph.type(plan_.graph.outputs[index].value);
  const auto current = [&](const Dim& size) { return size.evaluate(workspace_.sizes); };
  if (tensor.dtype() == type.dtype &&
      std::ranges::equal(tensor.shape(), type.shape, {}, {}, current)) {
    tensor.refer_to(execution_.output(index));
  } else {
    tensor = Tensor(type.dtype, evaluate(type.shape, workspace_.sizes), execution_.output(index));
  }
}

}  // namespace quench
