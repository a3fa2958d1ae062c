#include "plan/plan.h"

#include <algorithm>

#include "base/hash.h"
#include "ir/symbols.h"
#include "ir/text.h"

namespace quench {
namespace {

Plan plan_for(Graph fused, const Backend& backend, std::shared_ptr<Accelerator> accelerator);

class Planner {
 public:
  Planner(Plan& plan, const Backend& backend)
      : plan_(plan), graph_(plan.graph), backend_(backend), homes_(graph_.values.size()) {}

  void make() {
    for (const Node& node : graph_.nodes) {
      if (const auto* concat = node.as<Concat>()) note_pieces(node, concat->axis);
    }
    plan_.segments.emplace_back();
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.as<Fused>() != nullptr) add_step(index);
      if (is_barrier(node.op)) add_barrier(index);
    }
    for (const GraphOutput& output : graph_.outputs) read(output.value, true);
    end_segment();
    distribute_checks();
  }

 private:
  struct Placement {
    Piece piece;
    std::optional<Slabs> slabs;
  };

  // Where a value's Buffer is.
  struct Home {
    size_t segment = 0;
    size_t buffer = 0;
  };

  Segment& segment() { return plan_.segments.back(); }

  void note_pieces(const Node& concat, int64_t axis) {
    const std::span<const Dim> whole = graph_.type(concat.output).shape;
    const Dim inner = product(whole.subspan(axis + 1));
    Dim start = 0;
    for (const ValueId input : concat.inputs) {
      const std::span<const Dim> shape = graph_.type(input).shape;
      const ValueId value = graph_.beneath_views(input);
      Placement& placement = placements_[value] = {{value, concat.output, start * inner}, {}};
      if (product(whole.first(axis)) != 1)
        placement.slabs = {product(shape.first(shape.size() - 1).subspan(axis)),
                           whole[axis] * inner};
      start = start + shape[axis];
    }
  }

  void add_step(size_t index) {
    const Node& node = graph_.nodes[index];
    const std::shared_ptr<const Graph>& body = node.as<Fused>()->body;
    auto definition = std::make_shared<StepDefinition>(StepDefinition{body, program_of(*body), {}});
    for (const ValueId input : node.inputs) {
      const auto* constant = graph_.producer(input).as<Const>();
      definition->constants.push_back(constant != nullptr ? std::optional(*constant)
                                                          : std::nullopt);
      read(input, false);
    }
    for (int i = 0; i < node.output_count; ++i) {
      const Placement placement = write(node.output + i);
      definition->program.slabs[i] = placement.slabs;
      definition->program.offsets[i] = placement.piece.offset;
    }
    Symbols own;
    collect_symbols(node.op, own);
    symbols_.insert(own.begin(), own.end());
    const std::vector<std::optional<Slabs>>& slabs = definition->program.slabs;
    for (const std::optional<Slabs>& apart : slabs) {
      if (apart) collect_symbols({apart->rows, apart->stride}, own);
    }
    const bool only_copies = body->nodes.size() == 2 && !slabs[0] &&
                             definition->program.instructions.back().is(ScalarOp::kCopy);
    plan_.steps.push_back({index,
                           node.sources,
                           definition,
                           backend_.candidates(definition),
                           hash_text(print(*body, {.sources = false}).text),
                           plan_.steps.size(),
                           {own.begin(), own.end()},
                           only_copies});
    note_twin(plan_.steps.back());
  }

  // Kernels may derive data from constants, and those of routines count their runs.
  void note_twin(Step& step) {
    const auto& [body, program, constants] = *step.definition;
    const auto is_set = [](const auto& optional) { return optional.has_value(); };
    if (std::ranges::any_of(constants, is_set) || std::ranges::any_of(program.slabs, is_set) ||
        (program.anchor && is_any<Host>(program.anchor->op)))
      return;
    if (const auto [first, is_new] = steps_by_hash_.try_emplace(step.hash, step.number); !is_new)
      step.twin = first->second;
  }

  void add_barrier(size_t index) {
    const Node& node = graph_.nodes[index];
    for (const ValueId input : node.inputs) read(input, true);
    segment().barrier = index;
    for (const Graph* body : bodies_of(node.op))
      segment().bodies.push_back(plan_for(*body, backend_, plan_.accelerator));
    end_segment();
    for (const std::string& symbol : defined_symbols(node.op))
      first_segment_with_[symbol] = plan_.segments.size();
    plan_.segments.emplace_back().first_step = plan_.steps.size();
  }

  void end_segment() {
    segment().end_step = plan_.steps.size();
    segment().symbols.assign(symbols_.begin(), symbols_.end());
    symbols_.clear();
    steps_by_hash_.clear();
    buffers_by_type_.clear();
  }

  Placement write(ValueId value) {
    const auto placed = placements_.find(value);
    if (placed != placements_.end()) {
      segment().pieces.push_back(placed->second.piece);
      value = placed->second.piece.whole;
      // Sizes that cancel in the whole are still part of the offset.
      placed->second.piece.offset.collect_symbols(symbols_);
    }
    if (!homes_[value]) {
      homes_[value] = {plan_.segments.size() - 1, segment().buffers.size()};
      const size_t alike =
          buffers_by_type_.try_emplace(to_string(graph_.type(value)), segment().buffers.size())
              .first->second;
      segment().buffers.push_back(
          {.value = value, .first = plan_.steps.size(), .first_alike = alike});
      collect_symbols(graph_.type(value).shape, symbols_);
    }
    read(value, false);
    return placed != placements_.end() ? placed->second : Placement();
  }

  void read(ValueId value, bool after_the_steps) {
    value = graph_.beneath_views(value);
    const Op& op = graph_.producer(value).op;
    if (is_any<Iota, FromDims>(op) && std::ranges::count(segment().generated, value) == 0) {
      segment().generated.push_back(value);
      collect_symbols(op, symbols_);
    }
    const std::optional<Home>& home = homes_[value];
    if (!home) return;
    Buffer& buffer = plan_.segments[home->segment].buffers[home->buffer];
    buffer.last = plan_.steps.size();
    buffer.is_kept |= after_the_steps || home->segment + 1 < plan_.segments.size();
  }

  void distribute_checks() {
    for (const Check& check : graph_.checks) {
      const Symbols used = symbols_of(check);
      size_t first = 0;
      for (const std::string& symbol : used) first = std::max(first, first_segment_with_[symbol]);
      Segment& segment = plan_.segments[first];
      segment.checks.push_back(check);
      for (const std::string& symbol : used) {
        if (std::ranges::count(segment.symbols, symbol) == 0) segment.symbols.push_back(symbol);
      }
    }
  }

  Plan& plan_;
  const Graph& graph_;
  const Backend& backend_;
  std::map<ValueId, Placement> placements_;
  std::vector<std::optional<Home>> homes_;
  // Of the current segment.
  Symbols symbols_;
  std::map<uint64_t, size_t> steps_by_hash_;
  std::map<std::string, size_t> buffers_by_type_;
  std::map<std::string, size_t> first_segment_with_;
};

void note_next_weights(std::span<Step> steps) {
  for (size_t i = steps.size(); i-- > 1;) {
    steps[i - 1].next_weights = steps[i].next_weights;
    const auto& [body, program, constants] = *steps[i].definition;
    if (!program.anchor || program.anchor->operands.size() < 2) continue;
    if (const std::optional<Const>& weights = constants[program.anchor->operands[1].input])
      steps[i - 1].next_weights = {weights->stored.data(), weights->stored.byte_size()};
  }
}

Plan plan_for(Graph fused, const Backend& backend, std::shared_ptr<Accelerator> accelerator) {
  Plan plan = {std::move(fused), {}, {}, backend.machine(), std::move(accelerator)};
  Planner(plan, backend).make();
  note_next_weights(plan.steps);
  return plan;
}

}  // namespace

Plan make_plan(Graph fused, const Backend& backend) {
  return plan_for(std::move(fused), backend, backend.accelerator());
}

std::vector<const Step*> all_steps(const Plan& plan) {
  std::vector<const Step*> steps;
  for (const Segment& segment : plan.segments) {
    for (size_t i = segment.first_step; i < segment.end_step; ++i) steps.push_back(&plan.steps[i]);
    for (const Plan& body : segment.bodies)
      std::ranges::copy(all_steps(body), std::back_inserter(steps));
  }
  return steps;
}

}  // namespace quench
