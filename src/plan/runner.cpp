#include "plan/runner.h"

#include <algorithm>

#include "ir/bind.h"

namespace quench {
namespace {

constexpr size_t kMostShapes = 64;

bool overlap(const Tensor& a, const Tensor& b) {
  return std::less()(a.data(), b.data() + b.byte_size()) &&
         std::less()(b.data(), a.data() + a.byte_size());
}

}  // namespace

std::span<const Tensor> Runner::expected_outputs(std::span<const Tensor> inputs) {
  if (plan_.segments.size() > 1) return {};
  const Shaped& shaped = find_shapes(inputs);
  return shaped.has_run ? shaped.outputs : std::span<const Tensor>();
}

void Runner::choose_places(std::span<const Tensor> inputs, std::span<std::optional<Tensor>> rooms) {
  places_.clear();
  if (workspace_.queue) return;
  for (std::optional<Tensor>& room : rooms) {
    const auto meets = [&](const Tensor& other) { return overlap(*room, other); };
    const bool is_free = room && execution_.can_place(places_.size()) && !workspace_.holds(*room) &&
                         std::ranges::none_of(inputs, meets) &&
                         std::ranges::none_of(rooms, [&](const auto& other) {
                           return &other != &room && other && meets(*other);
                         });
    places_.push_back(is_free ? room->mutable_data() : nullptr);
  }
}

std::span<const Tensor> Runner::run(std::span<const Tensor> inputs,
                                    std::span<std::optional<Tensor>> rooms) {
  if (!workspace_.queue &&
      std::ranges::any_of(inputs, [&](const Tensor& input) { return workspace_.holds(input); })) {
    std::vector<Tensor> copies;
    for (const Tensor& input : inputs)
      copies.push_back(workspace_.holds(input) ? input.clone() : input);
    return run(copies, rooms);
  }
  choose_places(inputs, rooms);
  return run_placed(inputs, true);
}

std::span<const Tensor> Runner::run_at(std::span<const Tensor> inputs,
                                       std::span<std::byte* const> places) {
  places_.assign(places.begin(), places.end());
  return run_placed(inputs, false);
}

std::span<const Tensor> Runner::run_placed(std::span<const Tensor> inputs, bool may_divide) {
  Shaped& shaped = find_shapes(inputs);
  addresses_.clear();
  if (workspace_.queue) {
    transfers_.upload(inputs, places_, addresses_);
  } else {
    for (const Tensor& input : inputs) addresses_.push_back(input.data());
  }
  execute(shaped, may_divide && shaped.parts);
  if (workspace_.queue) transfers_.download(shaped.outputs, places_);
  return shaped.outputs;
}

std::span<const Tensor> Runner::run_on_device(std::span<const Tensor> inputs) {
  Shaped& shaped = find_shapes(inputs);
  addresses_.clear();
  transfers_.adopt(inputs, addresses_);
  execute(shaped);
  return shaped.outputs;
}

void Runner::execute(Shaped& shaped, bool in_parts) {
  const MarkedRange range(workspace_.marker, [] { return "quench::run"; });
  for (const auto& [symbol, size] : shaped.sizes) workspace_.sizes[symbol] = size;
  workspace_.watchdog.start();
  if (in_parts) {
    part_runner_.run(*shaped.parts, addresses_, places_);
  } else {
    execution_.run(addresses_, places_);
  }
  for (size_t i = 0; i < shaped.outputs.size(); ++i)
    point_at_output(i, in_parts ? part_runner_.output(i) : execution_.output(i), shaped.outputs[i]);
  shaped.has_run = true;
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
  shaped.parts = parts_of(plan_, shaped.sizes);
  if (recent_.size() == kMostShapes) recent_.pop_back();
  return recent_.emplace_front(std::move(shaped));
}

void Runner::point_at_output(size_t index, const std::byte* address, Tensor& tensor) const {
  const Type& type = plan_.graph.type(plan_.graph.outputs[index].value);
  const auto current = [&](const Dim& size) { return size.evaluate(workspace_.sizes); };
  if (tensor.dtype() == type.dtype &&
      std::ranges::equal(tensor.shape(), type.shape, {}, {}, current)) {
    tensor.refer_to(address);
  } else {
    tensor = Tensor(type.dtype, evaluate(type.shape, workspace_.sizes), address);
  }
}

}  // namespace quench
