#include "plan/barriers.h"

#include <algorithm>

#include "base/checked.h"
#include "ir/symbols.h"
#include "plan/execution.h"

namespace quench {
namespace {

// A value's shape as it is at some moment. Measuring allocates nothing.
class Measure {
 public:
  explicit Measure(const Type& type) : type_(&type), extents_(type.shape.size()) {}

  void take(const Bindings& sizes) {
    for (size_t axis = 0; axis < extents_.size(); ++axis)
      extents_[axis] = type_->shape[axis].evaluate(sizes);
    bytes_ = element_count(extents_) * size_of(type_->dtype);
  }
  const Extents& extents() const { return extents_; }
  size_t bytes() const { return bytes_; }

 private:
  const Type* type_;
  Extents extents_;
  size_t bytes_ = 0;
};

// What all barriers have.
struct Site {
  const Graph& graph;
  const Node& node;
  Workspace& workspace;

  std::vector<ValueId> buffers() const {
    std::vector<ValueId> found;
    for (const ValueId input : node.inputs) found.push_back(graph.beneath_views(input));
    return found;
  }

  bool is_true(const std::byte* value) const { return *workspace.fetch(value, 1) != std::byte{0}; }

  void define(int result, std::span<const int64_t> extents) const {
    define_from_shape(defined_symbols(node.op), graph.type(node.output + result).shape, extents,
                      workspace.sizes);
  }
};

struct Body {
  Body(const Plan& plan, const Choices& choices, Workspace& workspace)
      : execution(plan, choices, workspace), inputs(plan.graph.inputs().size()) {
    for (const GraphOutput& output : plan.graph.outputs)
      outputs.emplace_back(plan.graph.type(output.value));
  }

  void run(const Bindings& sizes) {
    execution.run(inputs);
    for (Measure& output : outputs) output.take(sizes);
  }

  Execution execution;
  std::vector<const std::byte*> inputs;
  std::vector<Measure> outputs;
};

class SizeReader : public Barrier {
 public:
  explicit SizeReader(const Site& site) : site_(site), operand_(site.buffers()[0]) {}

  void run(std::span<const std::byte*> addresses) override {
    const ToDims& op = *site_.node.as<ToDims>();
    const size_t bytes = defined_symbols(site_.node.op).size() * sizeof(int64_t);
    const std::byte* elements = site_.workspace.fetch(addresses[operand_], bytes);
    define_from_elements(op, reinterpret_cast<const int64_t*>(elements), site_.workspace.sizes);
  }

 private:
  Site site_;
  ValueId operand_;
};

class Branch : public Barrier {
 public:
  Branch(const Site& site, std::span<const Plan> bodies, const Choices& choices)
      : site_(site),
        operands_(site.buffers()),
        then_(bodies[0], choices, site.workspace),
        else_(bodies[1], choices, site.workspace) {}

  void run(std::span<const std::byte*> addresses) override {
    const bool holds = site_.is_true(addresses[operands_[0]]);
    Body& body = holds ? then_ : else_;
    const size_t first = holds ? 1 : 1 + then_.inputs.size();
    for (size_t i = 0; i < body.inputs.size(); ++i)
      body.inputs[i] = addresses[operands_[first + i]];
    body.run(site_.workspace.sizes);
    for (int i = 0; i < site_.node.output_count; ++i) {
      addresses[site_.node.output + i] = body.execution.output(i);
      site_.define(i, body.outputs[i].extents());
    }
  }

 private:
  Site site_;
  std::vector<ValueId> operands_;
  Body then_;
  Body else_;
};

class Repetition : public Barrier {
 public:
  Repetition(const Site& site, const Plan& body, const Choices& choices)
      : site_(site),
        op_(*site.node.as<Loop>()),
        operands_(site.buffers()),
        body_(body, choices, site.workspace) {
    const std::vector<const Node*> inputs = body.graph.inputs();
    for (int i = 0; i < op_.carried + op_.scanned; ++i) {
      initial_.emplace_back(i < op_.carried ? site.graph.type(site.node.inputs[i])
                                            : body.graph.type(inputs[i + 1]->output));
    }
    for (int i = 0; i < site.node.output_count; ++i) {
      results_.push_back(&site.workspace.new_storage());
      first_entries_.push_back(body_.outputs[i].extents());
    }
    for (int i = 0; i <= op_.scanned && site.workspace.queue; ++i)
      device_entries_.push_back(&site.workspace.new_storage());
    reads_iteration_ = body.graph.use_counts()[inputs[0]->output] > 0;
  }

  void run(std::span<const std::byte*> addresses) override {
    const Bindings& sizes = site_.workspace.sizes;
    for (size_t i = 0; i < operands_.size(); ++i) body_.inputs[i + 1] = addresses[operands_[i]];
    for (Measure& measure : initial_) measure.take(sizes);
    for (int i = 0; i < op_.carried; ++i) carry(i, body_.inputs[i + 1], initial_[i]);
    const int64_t limit = op_.limit.evaluate(sizes);
    for (iteration_ = 0; iteration_ < limit; ++iteration_) {
      if (op_.conditional && !site_.is_true(body_.inputs[1])) break;
      point_at_entries(addresses);
      iterate();
    }
    for (int i = 0; i < site_.node.output_count; ++i) {
      if (i >= op_.carried) define_stacked(i);
      addresses[site_.node.output + i] = results_[i]->reserve(0);
    }
  }

 private:
  // A device gets copies, which are aligned, and in the same place in every iteration.
  void point_at_entries(std::span<const std::byte*> addresses) {
    Queue* queue = site_.workspace.queue.get();
    const std::span<const std::byte> count = std::as_bytes(std::span(&iteration_, 1));
    body_.inputs[0] = queue != nullptr ? device_entries_[0]->reserve(count.size()) : count.data();
    if (queue != nullptr && reads_iteration_) queue->upload(device_entries_[0]->data(), count);
    for (int64_t i = op_.carried; i < op_.carried + op_.scanned; ++i) {
      const size_t bytes = initial_[i].bytes();
      body_.inputs[i + 1] = addresses[operands_[i]] + iteration_ * bytes;
      if (queue == nullptr) continue;
      std::byte* entry = device_entries_[i - op_.carried + 1]->reserve(bytes);
      queue->copy(entry, body_.inputs[i + 1], bytes);
      body_.inputs[i + 1] = entry;
    }
  }

  void iterate() {
    body_.run(site_.workspace.sizes);
    int index = 0;
    for (; index < op_.carried; ++index)
      carry(index, body_.execution.output(index), body_.outputs[index]);
    for (; index < site_.node.output_count; ++index) stack(index);
  }

  void carry(int index, const std::byte* value, const Measure& measure) {
    body_.inputs[index + 1] = results_[index]->reserve(measure.bytes());
    site_.workspace.copy(results_[index]->data(), value, measure.bytes());
    site_.define(index, measure.extents());
  }

  void stack(int index) {
    const Measure& entry = body_.outputs[index];
    if (iteration_ == 0) first_entries_[index] = entry.extents();
    check_stackable(first_entries_[index], entry.extents());
    const size_t used = iteration_ * entry.bytes();
    site_.workspace.copy(results_[index]->reserve(used + entry.bytes(), used) + used,
                         body_.execution.output(index), entry.bytes());
  }

  // With no entries, the sizes that only the body knows are zero.
  void define_stacked(int index) {
    const Extents& entry = first_entries_[index];
    extents_.assign(entry.size() + 1, 0);
    extents_[0] = iteration_;
    if (iteration_ > 0) std::ranges::copy(entry, extents_.begin() + 1);
    site_.define(index, extents_);
  }

  Site site_;
  const Loop& op_;
  std::vector<ValueId> operands_;
  Body body_;
  // Of the carried operands, and of one entry of each scanned one.
  std::vector<Measure> initial_;
  // For each result.
  std::vector<Storage*> results_;
  std::vector<Extents> first_entries_;
  // For the iteration's number, and for each scanned operand.
  std::vector<Storage*> device_entries_;
  bool reads_iteration_ = false;
  Extents extents_;
  int64_t iteration_ = 0;
};

}  // namespace

std::unique_ptr<Barrier> make_barrier(const Graph& graph, const Node& node,
                                      std::span<const Plan> bodies, const Choices& choices,
                                      Workspace& workspace) {
  for (const std::string& symbol : defined_symbols(node.op)) workspace.sizes[symbol] = 0;
  const Site site = {graph, node, workspace};
  if (node.as<If>() != nullptr) return std::make_unique<Branch>(site, bodies, choices);
  if (node.as<Loop>() != nullptr) return std::make_unique<Repetition>(site, bodies[0], choices);
  return std::make_unique<SizeReader>(site);
}

}  // namespace quench
