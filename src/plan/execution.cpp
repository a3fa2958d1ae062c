#include "plan/execution.h"

#include "base/checked.h"
#include "base/memory.h"
#include "ir/evaluate.h"
#include "plan/arena.h"

namespace quench {

void Workspace::reserve_arena(size_t bytes) {
  if (arena != nullptr && bytes <= arena_bytes_) return;
  arena.reset();
  arena = allocate(bytes);
  arena_bytes_ = bytes;
}

bool Workspace::holds(const Tensor& tensor) const {
  const std::less_equal<const std::byte*> at_most;
  return arena != nullptr && at_most(arena.get(), tensor.data()) &&
         at_most(tensor.data(), arena.get() + arena_bytes_);
}

void Workspace::reserve_scratch(size_t bytes_per_thread) {
  if (bytes_per_thread <= scratch_bytes_) return;
  const int64_t bytes = round_up(static_cast<int64_t>(bytes_per_thread), kAlignment);
  scratch_memory_ = allocate(checked_multiply(bytes, std::ssize(scratch)));
  scratch_bytes_ = bytes;
  for (size_t thread = 0; thread < scratch.size(); ++thread) {
    scratch[thread] = scratch_memory_.get() + thread * scratch_bytes_;
  }
}

Execution::Execution(const Plan& plan, const Choices& choices, Bindings bindings,
                     Workspace& workspace)
    : plan_(plan),
      bindings_(std::move(bindings)),
      workspace_(workspace),
      addresses_(plan.graph.values.size()) {
  lay_out_buffers();
  for (const Node& node : plan.graph.nodes) {
    if (node.as<Input>() != nullptr) {
      inputs_.push_back(node.output);
    } else if (const auto* constant = node.as<Const>()) {
      addresses_[node.output] = constant->stored.data();
    } else if (is_source(node.op)) {
      addresses_[node.output] =
          generated_.emplace_back(evaluate_op(node.op, {}, bindings_)[0]).data();
    }
    step_inputs_.reserve(node.inputs.size());
    step_outputs_.reserve(node.output_count);
  }
  for (const Step& step : plan.steps) {
    const int64_t rows = step.definition->program.space.rows.evaluate(bindings_);
    kernels_.push_back(
        bind_candidate(kernels_.size(), choices.find(step, rows, workspace.pool.threads())));
  }
}

void Execution::lay_out_buffers() {
  std::vector<Lifetime> buffers;
  for (size_t step = 0; step < plan_.steps.size(); ++step) {
    const Node& node = plan_.node(plan_.steps[step]);
    for (ValueId value = node.output; value < node.output + node.output_count; ++value) {
      const Type& type = plan_.graph.type(value);
      const int64_t count =
          with_context([&] { return "node " + label_of(node.sources); },
                       [&] { return element_count(evaluate(type.shape, bindings_)); });
      buffers.push_back({count * size_of(type.dtype), step, plan_.last_use[value]});
      offsets_.emplace_back(value, 0);
    }
  }
  const ArenaLayout layout = lay_out_arena(buffers);
  for (size_t i = 0; i < offsets_.size(); ++i) offsets_[i].second = layout.offsets[i];
  arena_bytes_ = layout.bytes;
}

std::unique_ptr<BoundKernel> Execution::bind_candidate(size_t step, size_t candidate) {
  const Step& chosen = plan_.steps[step];
  std::unique_ptr<BoundKernel> kernel = with_context(
      [&] { return "node " + label_of(plan_.node(chosen).sources); },
      [&] { return chosen.candidates[candidate].bind(bindings_, workspace_.pool.threads()); });
  workspace_.reserve_scratch(kernel->scratch_bytes());
  return kernel;
}

Tensor Execution::view_of(ValueId value) const {
  const Type& type = plan_.graph.type(value);
  return {type.dtype, evaluate(type.shape, bindings_),
          addresses_[plan_.graph.beneath_views(value)]};
}

void Execution::start(std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs_.size(); ++i) addresses_[inputs_[i]] = inputs[i].data();
  settle_in_arena();
}

void Execution::settle_in_arena() {
  workspace_.reserve_arena(arena_bytes_);
  if (arena_ == workspace_.arena.get()) return;
  arena_ = workspace_.arena.get();
  for (const auto& [value, offset] : offsets_) addresses_[value] = arena_ + offset;
  outputs_.clear();
  for (const GraphOutput& output : plan_.graph.outputs) outputs_.push_back(view_of(output.value));
}

void Execution::run_step(size_t step, const BoundKernel& kernel) {
  const Node& node = plan_.node(plan_.steps[step]);
  step_inputs_.clear();
  step_outputs_.clear();
  for (const ValueId input : node.inputs) step_inputs_.push_back(addresses_[input]);
  for (int i = 0; i < node.output_count; ++i)
    step_outputs_.push_back(arena_ + (addresses_[node.output + i] - arena_));
  Fault fault;
  kernel.run({step_inputs_, step_outputs_, workspace_.pool, workspace_.scratch, fault});
  if (!fault.raised) return;
  with_context([&] { return "node " + label_of(node.sources); },
               [&] { fail_on_index(fault.index, fault.size); });
}

std::vector<Tensor> Execution::results_of(size_t step) const {
  const Node& node = plan_.node(plan_.steps[step]);
  std::vector<Tensor> results;
  for (int i = 0; i < node.output_count; ++i) results.push_back(view_of(node.output + i));
  return results;
}

std::span<const Tensor> Execution::run(std::span<const Tensor> inputs) {
  start(inputs);
  for (size_t step = 0; step < kernels_.size(); ++step) run_step(step, *kernels_[step]);
  return outputs_;
}

}  // namespace quench
