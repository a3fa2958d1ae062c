#include "plan/execution.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/evaluate.h"

namespace quench {
namespace {

constexpr size_t kMostShapes = 64;

}  // namespace

Execution::Execution(const Plan& plan, const Choices& choices, Workspace& workspace)
    : plan_(plan), choices_(choices), workspace_(workspace), addresses_(plan.graph.values.size()) {
  for (const Node& node : plan.graph.nodes) {
    if (node.as<Input>() != nullptr) inputs_.push_back(node.output);
    if (const auto* constant = node.as<Const>()) {
      addresses_[node.output] =
          workspace.queue ? workspace.queue->constant(constant->stored) : constant->stored.data();
    }
    step_inputs_.reserve(node.inputs.size());
    step_outputs_.reserve(node.output_count);
  }
  for (const GraphOutput& output : plan.graph.outputs)
    outputs_.push_back(plan.graph.beneath_views(output.value));
  states_ = std::vector<SegmentState>(plan.segments.size());
  for (size_t i = 0; i < states_.size(); ++i) {
    const Segment& segment = plan.segments[i];
    for (const std::string& symbol : segment.symbols)
      states_[i].sizes.push_back(&workspace.sizes[symbol]);
    states_[i].kept = &workspace.new_storage();
    if (segment.barrier)
      states_[i].barrier = make_barrier(plan.graph, plan.graph.nodes[*segment.barrier],
                                        segment.bodies, choices, workspace);
  }
}

bool Execution::can_place(size_t output) const {
  const ValueId value = outputs_[output];
  return plan_.segments.size() == 1 && std::ranges::count(outputs_, value) == 1 &&
         std::ranges::count(plan_.segments[0].buffers, value, &Buffer::value) == 1 &&
         std::ranges::none_of(plan_.segments[0].pieces, [&](const Piece& piece) {
           return piece.whole == value && std::ranges::count(outputs_, piece.value) > 0;
         });
}

void Execution::place(const Segment& segment, ValueId value, std::byte* address) {
  for (const Piece& piece : segment.pieces) {
    if (piece.whole == value)
      addresses_[piece.value] = address + (addresses_[piece.value] - addresses_[value]);
  }
  addresses_[value] = address;
}

void Execution::run(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs) {
  for (size_t i = 0; i < inputs_.size(); ++i) addresses_[inputs_[i]] = inputs[i];
  for (size_t i = 0; i < states_.size(); ++i) {
    const Segment& segment = plan_.segments[i];
    run_segment(segment, states_[i], outputs);
    if (!segment.barrier) continue;
    with_context([&] { return "node " + label_of(plan_.graph.nodes[*segment.barrier].sources); },
                 [&] { states_[i].barrier->run(addresses_); });
  }
}

BoundSegment& Execution::bind(const Segment& segment, SegmentState& state) {
  const auto known = std::ranges::find_if(state.recent, [&](const BoundSegment& bound) {
    return std::ranges::equal(bound.key, state.sizes, {}, {},
                              [](const int64_t* size) { return *size; });
  });
  if (known == state.recent.end()) {
    state.recent.emplace_front(plan_, segment, choices_, workspace_,
                               state.recent.empty() ? nullptr : &state.recent.front());
    if (state.recent.size() > kMostShapes) state.recent.pop_back();
  } else {
    state.recent.splice(state.recent.begin(), state.recent, known);
  }
  return state.recent.front();
}

void Execution::run_segment(const Segment& segment, SegmentState& state,
                            std::span<std::byte* const> outputs) {
  workspace_.watchdog.check();
  BoundSegment& bound = bind(segment, state);
  const std::byte* arena = workspace_.arena.reserve(bound.memory.arena_bytes);
  const std::byte* kept = state.kept->reserve(bound.memory.kept_bytes);
  for (const MemoryPlan::Place& place : bound.memory.places)
    addresses_[place.value] = (place.is_kept ? kept : arena) + place.offset;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != nullptr) place(segment, outputs_[i], outputs[i]);
  }
  for (size_t i = 0; i < segment.generated.size(); ++i)
    addresses_[segment.generated[i]] = bound.generated[i].data();
  if (workspace_.queue && !workspace_.hook) return replay(segment, bound);
  for (size_t i = 0; i < bound.kernels.size(); ++i) {
    const Step& step = plan_.steps[segment.first_step + i];
    if (i > 0) workspace_.watchdog.check();
    if (workspace_.hook) {
      workspace_.hook({*this, bound, step, *bound.kernels[i]});
    } else if (!is_needless(step)) {
      run_step(step, *bound.kernels[i]);
    }
  }
}

bool Execution::is_needless(const Step& step) const {
  if (!step.only_copies) return false;
  const Node& node = plan_.graph.nodes[step.node];
  return addresses_[node.inputs[0]] == addresses_[node.output];
}

void Execution::replay(const Segment& segment, BoundSegment& bound) {
  replay_addresses_.assign(1, workspace_.device_scratch.data());
  for (size_t i = segment.first_step; i < segment.end_step; ++i) {
    const Node& node = plan_.graph.nodes[plan_.steps[i].node];
    for (const ValueId input : node.inputs) replay_addresses_.push_back(addresses_[input]);
    for (int k = 0; k < node.output_count; ++k)
      replay_addresses_.push_back(addresses_[node.output + k]);
  }
  const auto run_one = [&](size_t i) {
    const Step& step = plan_.steps[segment.first_step + i];
    if (!is_needless(step)) run_step(step, *bound.kernels[i]);
  };
  bound.replays.run(*workspace_.queue, bound.kernels, replay_addresses_, std::cref(run_one));
}

Launch Execution::launch_of(const Step& step, Fault& fault) {
  const Node& node = plan_.graph.nodes[step.node];
  step_inputs_.clear();
  step_outputs_.clear();
  for (const ValueId input : node.inputs) step_inputs_.push_back(addresses_[input]);
  for (int i = 0; i < node.output_count; ++i)
    step_outputs_.push_back(const_cast<std::byte*>(addresses_[node.output + i]));
  device_scratch_ = workspace_.device_scratch.data();
  return {step_inputs_,
          step_outputs_,
          workspace_.pool,
          workspace_.queue ? std::span(&device_scratch_, 1) : std::span(workspace_.scratch),
          fault,
          step.next_weights};
}

void Execution::run_step(const Step& step, const BoundKernel& kernel) {
  const MarkedRange range(workspace_.marker, [&] {
    return kind_of(step.definition->program) + " " + label_of(step.sources);
  });
  with_context([&] { return "node " + label_of(step.sources); },
               [&] {
                 Fault fault;
                 kernel.run(launch_of(step, fault));
                 if (fault.raised && fault.index == Fault::kOffsets) check_offsets({}, fault.size);
                 if (fault.raised) fail_on_index(fault.index, fault.size);
               });
}

}  // namespace quench
