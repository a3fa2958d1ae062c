#include "plan/host_step.h"

#include <mutex>

#include "base/checked.h"
#include "plan/store_layout.h"

namespace quench {
namespace {

using SharedStep = std::shared_ptr<const StepDefinition>;

SharedStep repacked_for(const Backend& host, StepDefinition step) {
  for (std::optional<Const>& constant : step.constants) {
    if (!constant || constant->layout.empty()) continue;
    const Tensor plain = constant->plain();
    const Layout layout = host.weight_layout(plain.dtype(), plain.shape());
    constant = Const{pack(plain, layout), layout, layout.empty() ? Extents() : plain.shape()};
  }
  return std::make_shared<const StepDefinition>(std::move(step));
}

class WithOwnConstants : public BoundKernel {
 public:
  WithOwnConstants(SharedStep step, std::unique_ptr<BoundKernel> kernel)
      : step_(std::move(step)), kernel_(std::move(kernel)) {}

  size_t scratch_bytes() const override { return kernel_->scratch_bytes(); }

  void run(const Launch& launch) const override {
    inputs_.assign(launch.inputs.begin(), launch.inputs.end());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (const std::optional<Const>& constant = step_->constants[i])
        inputs_[i] = constant->stored.data();
    }
    kernel_->run({inputs_, launch.outputs, launch.pool, launch.scratch, launch.fault});
  }

 private:
  SharedStep step_;
  std::unique_ptr<BoundKernel> kernel_;
  mutable std::vector<const std::byte*> inputs_;
};

class ThroughHost : public BoundKernel {
 public:
  ThroughHost(const Step& step, const Bindings& sizes, Workspace& workspace)
      : workspace_(workspace), kernel_(step.candidates[0].bind(sizes, workspace.pool.threads())) {
    workspace.reserve_scratch(kernel_->scratch_bytes());
    const StepDefinition& definition = *step.definition;
    for (const Node* node : definition.body->inputs()) {
      const Type& type = definition.body->type(node->output);
      const bool is_constant = definition.constants[inputs_.size()].has_value();
      inputs_.push_back(place(
          is_constant ? 0 : element_count(evaluate(type.shape, sizes)) * size_of(type.dtype)));
    }
    for (size_t i = 0; i < definition.program.stores.size(); ++i) {
      const StoreLayout layout(definition.program, i, sizes);
      outputs_.push_back(place(layout.extent()));
      outputs_.back().has_gaps = layout.has_gaps();
    }
  }

  size_t scratch_bytes() const override { return 0; }

  void run(const Launch& launch) const override {
    Queue& queue = *workspace_.queue;
    // An earlier step's results may still be on their way out of this memory.
    queue.wait();
    std::byte* memory = workspace_.staging.reserve(bytes_);
    host_inputs_.clear();
    host_outputs_.clear();
    for (size_t i = 0; i < inputs_.size(); ++i) {
      host_inputs_.push_back(memory + inputs_[i].offset);
      queue.download(inputs_[i].in(memory), launch.inputs[i]);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      host_outputs_.push_back(memory + outputs_[i].offset);
      if (outputs_[i].has_gaps) queue.download(outputs_[i].in(memory), launch.outputs[i]);
    }
    queue.wait();
    kernel_->run({host_inputs_, host_outputs_, launch.pool, workspace_.scratch, launch.fault});
    for (size_t i = 0; i < outputs_.size(); ++i)
      queue.upload(launch.outputs[i], outputs_[i].in(memory));
  }

 private:
  struct Place {
    size_t offset = 0;
    size_t bytes = 0;
    // They hold other pieces of a Concat.
    bool has_gaps = false;

    std::span<std::byte> in(std::byte* memory) const { return {memory + offset, bytes}; }
  };

  Place place(size_t bytes) {
    const size_t offset = bytes_;
    bytes_ += round_up(static_cast<int64_t>(bytes), Queue::kAlignment);
    return {offset, bytes};
  }

  Workspace& workspace_;
  std::unique_ptr<BoundKernel> kernel_;
  size_t bytes_ = 0;
  std::vector<Place> inputs_;
  std::vector<Place> outputs_;
  mutable std::vector<const std::byte*> host_inputs_;
  mutable std::vector<std::byte*> host_outputs_;
};

}  // namespace

Candidate host_candidate(std::shared_ptr<const Backend> host, SharedStep step) {
  // Most steps never need it.
  struct Prepared {
    std::once_flag once;
    SharedStep step;
    Candidate candidate;
  };
  return {"host", [host = std::move(host), step = std::move(step),
                   prepared = std::make_shared<Prepared>()](const Bindings& sizes, int threads) {
            std::call_once(prepared->once, [&] {
              prepared->step = repacked_for(*host, *step);
              prepared->candidate = host->candidates(prepared->step)[0];
            });
            return std::make_unique<WithOwnConstants>(prepared->step,
                                                      prepared->candidate.bind(sizes, threads));
          }};
}

std::unique_ptr<BoundKernel> bind_through_host(const Step& step, const Bindings& sizes,
                                               Workspace& workspace) {
  return std::make_unique<ThroughHost>(step, sizes, workspace);
}

}  // namespace quench
