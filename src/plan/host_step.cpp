#include "plan/host_step.h"

#include <algorithm>

#include "base/checked.h"
#include "base/fail.h"
#include "ir/rebuild.h"
#include "ir/symbols.h"
#include "plan/execution.h"
#include "plan/store_layout.h"

namespace quench {

// What a session's steps on the host share.
struct HostSide {
  HostSide(int threads, Queue* queue) : workspace(threads), staging(queue, true) {}

  const Choices untuned;
  Workspace workspace;
  std::map<const Step*, Execution> executions;
  Storage staging;
};

namespace {

class ThroughHost : public BoundKernel {
 public:
  ThroughHost(const Step& step, const Bindings& sizes, Workspace& device, Execution& execution)
      : step_(step), sizes_(sizes), device_(device), execution_(execution) {
    const StepDefinition& definition = *step.definition;
    const std::vector<const Node*> nodes = definition.body->inputs();
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (definition.constants[i]) continue;
      const Type& type = definition.body->type(nodes[i]->output);
      const size_t bytes = element_count(evaluate(type.shape, sizes)) * size_of(type.dtype);
      inputs_.push_back({i, bytes_, bytes});
      bytes_ += round_up(static_cast<int64_t>(bytes), Queue::kAlignment);
    }
    for (size_t i = 0; i < definition.program.stores.size(); ++i)
      outputs_.emplace_back(definition.program, i, sizes);
  }

  size_t scratch_bytes() const override { return 0; }

  void run(const Launch& launch) const override {
    HostSide& host = *device_.host_side;
    std::byte* staging = host.staging.reserve(bytes_);
    addresses_.assign(1, nullptr);
    for (const Place& input : inputs_) {
      addresses_.push_back(staging + input.offset);
      device_.queue->download({staging + input.offset, input.bytes}, launch.inputs[input.index]);
    }
    device_.queue->wait();
    for (const auto& [symbol, size] : sizes_) host.workspace.sizes[symbol] = size;
    execute();
    for (size_t i = 0; i < outputs_.size(); ++i)
      store(execution_.output(i), outputs_[i], launch.outputs[i]);
  }

 private:
  struct Place {
    size_t index = 0;
    size_t offset = 0;
    size_t bytes = 0;
  };

  // The caller names the node too.
  void execute() const {
    try {
      execution_.run(addresses_);
    } catch (const Error& error) {
      const std::string label = "node " + label_of(step_.sources) + ": ";
      const std::string_view message = error.what();
      fail(error.code(), "{}", message.substr(message.starts_with(label) ? label.size() : 0));
    }
  }

  void store(const std::byte* dense, const StoreLayout& layout, std::byte* to) const {
    const size_t bytes = layout.extent();
    if (!layout.has_gaps()) return device_.queue->upload(to, {dense, bytes});
    // The gaps hold other pieces of a Concat.
    auto* whole = const_cast<std::byte*>(device_.fetch(to, bytes));
    for (const std::span<std::byte> slab : layout.slabs_at(whole)) {
      std::copy_n(dense, slab.size(), slab.data());
      dense += slab.size();
    }
    device_.queue->upload(to, {whole, bytes});
    device_.queue->wait();
  }

  const Step& step_;
  Bindings sizes_;
  Workspace& device_;
  Execution& execution_;
  size_t bytes_ = 0;
  std::vector<Place> inputs_;
  std::vector<StoreLayout> outputs_;
  mutable std::vector<const std::byte*> addresses_;
};

}  // namespace

Graph graph_of_step(const Step& step) {
  const StepDefinition& definition = *step.definition;
  Symbols symbols;
  collect_symbols(Fused{definition.body}, symbols);
  Input naming = {"symbols", DType::kU8, {0}};
  for (const std::string& symbol : symbols) naming.shape.push_back(Dim::symbol(symbol));

  Graph body = *definition.body;
  for (size_t i = 0; i < body.outputs.size(); ++i) body.outputs[i].name = std::to_string(i);
  for (Node& node : body.nodes) node.sources = step.sources;
  size_t index = 0;
  return rebuild(body, [&](Builder& b, const Node& node, std::span<const Value> /*operands*/) {
    if (node.output == 0) b.add(naming);
    const auto* input = node.as<Input>();
    if (input == nullptr) return Value();
    const std::optional<Const>& constant = definition.constants[index++];
    return constant ? b.add(*constant)
                    : b.add(Input{std::to_string(index), input->dtype, input->shape});
  });
}

std::unique_ptr<BoundKernel> bind_through_host(const Step& step, const Bindings& sizes,
                                               Workspace& workspace) {
  if (!workspace.host_side) {
    workspace.host_side =
        std::make_shared<HostSide>(workspace.pool.threads(), workspace.queue.get());
  }
  HostSide& host = *workspace.host_side;
  const Plan& plan = workspace.accelerator->host_plan(step);
  Execution& execution =
      host.executions.try_emplace(&step, plan, host.untuned, host.workspace).first->second;
  return std::make_unique<ThroughHost>(step, sizes, workspace, execution);
}

}  // namespace quench
