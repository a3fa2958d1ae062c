#include "passes/tokens/split_step.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "ir/compose.h"
#include "ir/match.h"
#include "ir/symbols.h"

namespace quench {
namespace {

class Splitter {
 public:
  Splitter(const Graph& step, const DecoderInputs& inputs)
      : step_(step), early_(step.values.size()), main_(step.values.size()) {
    early_builder_.inherit_facts(step.checks, step.ranges);
    main_builder_.inherit_facts(step.checks, step.ranges);
    const std::vector<const Node*> nodes = step.inputs();
    for (size_t i = 0; i < nodes.size(); ++i) {
      Input input = *nodes[i]->as<Input>();
      const Value early = early_builder_.add(input);
      const bool is_past = std::ranges::count(inputs.pasts, i) > 0;
      if (is_past) input.shape[0].collect_symbols(lengths_);
      if (i == inputs.mask) input.shape[1].collect_symbols(lengths_);
      if (is_past || i == inputs.tokens) {
        main_[nodes[i]->output] = main_builder_.add(input);
      } else {
        early_[nodes[i]->output] = early;
        input.shape.insert(input.shape.begin(), 0);
        main_builder_.add(input);
      }
    }
    Symbols others;
    collect_symbols(nodes[inputs.tokens]->as<Input>()->shape, others);
    for (const std::string& symbol : others) lengths_.erase(symbol);
  }

  std::optional<SplitStep> finish() {
    for (const Node& node : step_.nodes) {
      if (node.as<Input>() == nullptr && !place(node)) return std::nullopt;
    }
    for (const GraphOutput& output : step_.outputs) {
      if (!main_[output.value]) return std::nullopt;
      main_builder_.output(output.name, main_[output.value]);
    }
    SplitStep split = {early_builder_.finish(), main_builder_.finish(), std::move(is_mask_)};
    std::erase_if(split.main.checks,
                  [&](const Check& check) { return has_length(symbols_of(check)); });
    std::erase_if(split.main.ranges,
                  [&](const SymbolRange& range) { return lengths_.contains(range.symbol); });
    return split;
  }

 private:
  bool has_length(const Symbols& symbols) const {
    return std::ranges::any_of(symbols, [&](const auto& name) { return lengths_.contains(name); });
  }
  template <class Thing>
  bool has_length(const Thing& thing) const {
    Symbols symbols;
    collect_symbols(thing, symbols);
    return has_length(symbols);
  }

  static void add(Builder& b, const Node& node, std::span<const Value> operands,
                  std::vector<Value>& values) {
    b.set_sources(node.sources);
    const ValueId first = b.add(node.op, operands).id();
    for (int i = 0; i < node.output_count; ++i) values[node.output + i] = {b, first + i};
  }

  // A constant goes into both graphs.
  bool place(const Node& node) {
    if (is_barrier(node.op)) return false;
    std::vector<Value> operands;
    const auto take_from = [&](const std::vector<Value>& values) {
      operands.clear();
      for (const ValueId input : node.inputs) operands.push_back(values[input]);
      return std::ranges::count(operands, Value()) == 0;
    };
    if (take_from(early_)) {
      add(early_builder_, node, operands, early_);
      if (!has_length(node.op) && take_from(main_)) add(main_builder_, node, operands, main_);
      return true;
    }
    take_from(main_);
    if (!leaves_filler_aside(node)) return false;
    const bool reads_past = is_any<Attention>(node.op) && has_length(shape_of(node.inputs[1]));
    for (size_t i = 0; i < operands.size(); ++i) {
      const Value early = early_[node.inputs[i]];
      if (reads_past && i >= 3) {
        operands[i] = early ? handed_over(early, true) : Value();
      } else if (!operands[i] && !has_length(beneath_broadcast(early).shape())) {
        operands[i] = handed_over(early, false);
      }
      if (!operands[i]) return false;
    }
    if (reads_past && operands.size() == 3) {
      Shape scores = operands[0].shape();
      scores[3] = operands[1].dim(2);
      operands.push_back(
          handed_over(broadcast_to(early_builder_.scalar(DType::kF32, 0), scores), true));
    }
    add(main_builder_, node, operands, main_);
    return true;
  }

  const Shape& shape_of(ValueId value) const { return step_.type(value).shape; }

  // Whether it keeps each token of the past to itself, or is attention.
  bool leaves_filler_aside(const Node& node) const {
    const auto is_long = [&](ValueId value) { return has_length(shape_of(value)); };
    if (std::ranges::none_of(node.inputs, is_long)) return !has_length(node.op);
    if (is_any<Attention>(node.op)) return !is_long(node.inputs[0]);
    if (is_any<Concat>(node.op))
      return node.inputs.size() == 2 && step_.producer(node.inputs[0]).as<Input>() != nullptr;
    return is_long(node.output) && (is_view(node.op) || is_elementwise(node.op));
  }

  Value handed_over(Value early, bool is_mask) {
    Value least = beneath_broadcast(early);
    if (is_mask) {
      Shape shape = least.shape();
      shape.back() = early.dim(-1);
      least = broadcast_to(least, shape);
    }
    Value& input = inputs_[{least.id(), is_mask}];
    if (!input) {
      const std::string name = fmt::format("prelude {}", is_mask_.size());
      early_builder_.output(name, least);
      is_mask_.push_back(is_mask);
      input = main_builder_.add(Input{name, least.dtype(), least.shape()});
    }
    return broadcast_to(input, early.shape());
  }

  const Graph& step_;
  Symbols lengths_;
  Builder early_builder_;
  Builder main_builder_;
  // For each of the step's values, where it is in either graph.
  std::vector<Value> early_;
  std::vector<Value> main_;
  std::map<std::pair<ValueId, bool>, Value> inputs_;
  std::vector<bool> is_mask_;
};

}  // namespace

std::optional<SplitStep> split_step(const Graph& step, const DecoderInputs& inputs) {
  return Splitter(step, inputs).finish();
}

}  // namespace quench
