#include "plan/program.h"

#include <map>

#include "base/fail.h"

namespace quench {
namespace {

Space widest_space(const Graph& body) {
  Space widest;
  for (const Node& node : body.nodes) {
    if (is_source(node.op) || is_view(node.op)) continue;
    widest = space_of(body, node);
    if (widest.columns != 1) break;
  }
  return widest;
}

class Translation {
 public:
  explicit Translation(const Graph& body) : body_(body) {
    program_.space = widest_space(body);
    for (const Node* input : body.inputs())
      input_numbers_.emplace(input->output, input_numbers_.size());
  }

  Program finish() {
    for (const Node& node : body_.nodes) {
      if (!is_source(node.op) && !is_view(node.op)) translate(node);
    }
    for (const GraphOutput& output : body_.outputs)
      program_.stores.push_back(known_.at(output.value));
    program_.slabs.resize(program_.stores.size());
    program_.offsets.resize(program_.stores.size());
    return std::move(program_);
  }

 private:
  void translate(const Node& node) {
    if (is_anchor(node.op)) {
      program_.anchor = {node.op, {}, body_.type(node.output)};
      for (const ValueId input : node.inputs) program_.anchor->operands.push_back(operand(input));
      emit(node.output, {Accumulator{}});
    } else if (const auto* gather = node.as<Gather>()) {
      emit(node.output, {indirect_load(node, gather->axis)});
    } else {
      Instruction instruction = {node.op};
      for (const ValueId input : node.inputs) instruction.arguments.push_back(argument(input));
      emit(node.output, std::move(instruction));
    }
  }

  int emit(ValueId value, Instruction instruction) {
    instruction.dtype = body_.type(value).dtype;
    instruction.per_row = !std::holds_alternative<Accumulator>(instruction.action) &&
                          Space::of(body_.type(value).shape).columns != program_.space.columns;
    program_.instructions.push_back(std::move(instruction));
    return known_[value] = static_cast<int>(program_.instructions.size()) - 1;
  }

  Operand operand(ValueId value) const {
    const ValueId base = body_.beneath_views(value);
    const std::optional<Access> access = access_of(body_, value);
    if (!access) fail(ErrorCode::kInternal, "a step reads a view that strides cannot express");
    return {input_numbers_.at(base), body_.type(value).dtype, *access,
            product(body_.type(base).shape)};
  }

  int argument(ValueId value) {
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    const ValueId base = body_.beneath_views(value);
    const Space space = Space::of(body_.type(value).shape);
    if (!input_numbers_.contains(base)) {
      const int source = known_.at(base);
      const bool repeats = program_.instructions[source].per_row && space == program_.space;
      return repeats ? emit(value, {Repeat{}, {source}}) : source;
    }
    Operand loaded = operand(value);
    const bool repeats = space.columns != 1 && loaded.access.strides.back() == 0;
    if (!repeats) return emit(value, {Load{loaded}});
    loaded.access.shape.back() = 1;
    program_.instructions.push_back({Load{loaded}, {}, loaded.dtype, true});
    return emit(value, {Repeat{}, {static_cast<int>(program_.instructions.size()) - 1}});
  }

  // Both the table and the indices get the result's shape, with zero strides along the other's
  // axes.
  Load indirect_load(const Node& node, int64_t axis) const {
    Operand table = operand(node.inputs[0]);
    Indirection indirection = {operand(node.inputs[1]), table.access.strides[axis],
                               table.access.shape[axis]};
    Access& indices = indirection.indices.access;
    std::vector<Dim>& strides = table.access.strides;
    strides.insert(strides.erase(strides.begin() + axis), indices.shape.size(), 0);
    table.access.shape = indices.shape = body_.type(node.output).shape;
    indices.strides.insert(indices.strides.begin(), axis, 0);
    indices.strides.resize(indices.shape.size(), 0);
    return {table, indirection};
  }

  const Graph& body_;
  Program program_;
  std::map<ValueId, int> input_numbers_;
  std::map<ValueId, int> known_;
};

}  // namespace

Program program_of(const Graph& body) { return Translation(body).finish(); }

}  // namespace quench
