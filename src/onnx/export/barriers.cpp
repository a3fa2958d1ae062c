// ToDims, If and Loop.
#include "onnx/export/emitter.h"

namespace quench::onnx {
namespace {

using Values = std::span<const Value>;

// ONNX's bodies read the tensors around them by name.
void capture(Emitter& outer, Values operands, Emitter& inner, Values inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Extents order = outer.order_of(operands[i]);
    inner.bind(inputs[i], {outer.name(operands[i], order), order});
  }
}

std::shared_ptr<DraftGraph> finished(Emitter& inner, const Graph& body) {
  for (const GraphOutput& output : body.outputs)
    inner.declare_output(inner.value(output.value), inner.new_name());
  return std::make_shared<DraftGraph>(inner.finish());
}

std::shared_ptr<DraftGraph> branch(Emitter& e, const Graph& body, Values operands) {
  Emitter inner(body, e.shared(), &e);
  capture(e, operands, inner, inner.inputs());
  inner.emit_nodes();
  return finished(inner, body);
}

Emitter::Names emit_if(Emitter& e, const If& op, Values operands, size_t results) {
  const Values others = operands.subspan(1 + op.then_body->inputs().size());
  return e.add_node("If", {e.name(operands[0])},
                    {{"then_branch", branch(e, *op.then_body, operands.subspan(1))},
                     {"else_branch", branch(e, *op.else_body, others)}},
                    results);
}

// ONNX's takes a condition after the iteration's number, and gives one first.
std::shared_ptr<DraftGraph> loop_body(Emitter& e, const Loop& op, Values operands) {
  Emitter inner(*op.body, e.shared(), &e);
  const std::vector<Value> all = inner.inputs();
  const Values inputs = Values(all).subspan(1);
  const std::string iteration = inner.new_name();
  const DeclaredTensor condition = {inner.new_name(), {DType::kBool, {}}};
  inner.declare_input(all[0], iteration);
  inner.draft().inputs.push_back(condition);
  for (const Value carried : inputs.first(op.carried))
    inner.declare_input(carried, inner.new_name());
  const int64_t fixed = op.carried + op.scanned;
  for (int64_t i = op.carried; i < fixed; ++i) {
    inner.bind(inputs[i], {inner.add("Gather", {e.name(operands[i]), iteration}),
                           plain_order(inputs[i].rank())});
  }
  capture(e, operands.subspan(fixed), inner, inputs.subspan(fixed));
  inner.emit_nodes();
  const std::string goes_on =
      op.conditional ? inner.name(inner.value(op.body->outputs[0].value)) : condition.name;
  inner.draft().outputs.push_back(
      {inner.add_node("Identity", {goes_on}, {}, 1)[0], condition.type});
  return finished(inner, *op.body);
}

Emitter::Names emit_loop(Emitter& e, const Loop& op, Values operands, size_t results) {
  Emitter::Names inputs = {e.size(op.limit),
                           op.conditional ? e.name(operands[0]) : e.scalar(DType::kBool, 1)};
  for (const Value carried : operands.first(op.carried)) inputs.push_back(e.name(carried));
  return e.add_node("Loop", inputs, {{"body", loop_body(e, op, operands)}}, results);
}

}  // namespace

void emit_barrier(Emitter& e, Value first) {
  const std::vector<Value> operands = operands_of(first);
  if (const auto* op = first.as<ToDims>()) {
    for (int64_t i = 0; i < std::ssize(op->symbols); ++i)
      e.define(op->symbols[i], e.add("Gather", {e.name(operands[0]), e.sizes({i})}));
    return e.bind(first, {e.sizes({}), {0}});
  }
  const int count = first.node().output_count;
  const Emitter::Names names = first.as<If>() != nullptr
                                   ? emit_if(e, *first.as<If>(), operands, count)
                                   : emit_loop(e, *first.as<Loop>(), operands, count);
  for (int i = 0; i < count; ++i) {
    const Value result = e.value(first.id() + i);
    e.bind(result, {names[i], plain_order(result.rank())});
  }
}

}  // namespace quench::onnx
