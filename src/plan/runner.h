// Runs one plan on tensors of changing shapes.
#pragma once

#include <utility>

#include "plan/part_runner.h"
#include "plan/transfers.h"

namespace quench {

// For one thread at a time. The plan and the choices must outlive it.
class Runner {
 public:
  Runner(const Plan& plan, const Choices& choices, int threads, const Marker* marker = nullptr)
      : plan_(plan),
        workspace_(threads, plan.accelerator.get()),
        execution_(plan, choices, workspace_),
        part_runner_(plan, choices, workspace_, execution_),
        transfers_(workspace_) {
    workspace_.marker = marker;
  }

  int threads() const { return workspace_.pool.threads(); }
  ThreadPool& pool() { return workspace_.pool; }
  Watchdog& watchdog() { return workspace_.watchdog; }
  // Gives the one before.
  StepHook set_hook(StepHook hook) { return std::exchange(workspace_.hook, std::move(hook)); }

  // Takes the inputs in the graph's order. The outputs are valid until the next run. At sizes that
  // were seen lately, nothing is allocated, unless an input is an earlier output: that is copied.
  // `rooms` must fit expected_outputs(). Where it can, it computes the outputs in them.
  std::span<const Tensor> run(std::span<const Tensor> inputs,
                              std::span<std::optional<Tensor>> rooms = {});
  // Of a run on inputs like these, if a recent one shows their types and shapes; else none. Their
  // elements are not to be read.
  std::span<const Tensor> expected_outputs(std::span<const Tensor> inputs);

  // Whether run_at() can compute that output in a given place.
  bool can_place(size_t output) const { return execution_.can_place(output); }
  // As run(), with a place or null for each output. A Concat may lie where its first piece does.
  // With a device, places are in its memory, as are the inputs and outputs that lie at them.
  std::span<const Tensor> run_at(std::span<const Tensor> inputs,
                                 std::span<std::byte* const> places);

  // Null on the CPU.
  Queue* queue() const { return workspace_.queue.get(); }
  // As run(), with inputs and outputs in the device's memory. It does not wait for the queue.
  std::span<const Tensor> run_on_device(std::span<const Tensor> inputs);

 private:
  struct Shaped {
    std::vector<std::pair<DType, Extents>> types;
    Bindings sizes;
    std::vector<Tensor> outputs;
    std::optional<Parts> parts = {};
    bool has_run = false;
  };

  void choose_places(std::span<const Tensor> inputs, std::span<std::optional<Tensor>> rooms);

  std::span<const Tensor> run_placed(std::span<const Tensor> inputs, bool may_divide);
  // On the inputs at `addresses_`, to the outputs at `places_`.
  void execute(Shaped& shaped, bool in_parts = false);
  Shaped& find_shapes(std::span<const Tensor> inputs);
  void point_at_output(size_t index, const std::byte* address, Tensor& tensor) const;

  const Plan& plan_;
  Workspace workspace_;
  Execution execution_;
  PartRunner part_runner_;
  Transfers transfers_;
  // The last used first.
  std::list<Shaped> recent_;
  std::vector<const std::byte*> addresses_;
  // For each output, or none.
  std::vector<std::byte*> places_;
};

}  // namespace quench
