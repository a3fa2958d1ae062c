#include "ir/regions.h"

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/infer_regions.h"
#include "ir/match.h"

namespace quench {
namespace {

template <class Kind>
std::vector<Value> add_with_symbols(Builder& b, Kind op, std::span<const Value> operands) {
  std::vector<Type> types;
  for (const Value operand : operands) types.push_back(operand.type());
  result_types(op, types, [&](const std::string* wanted) {
    return op.symbols.emplace_back(wanted != nullptr ? *wanted : b.new_symbol());
  });
  const Value first = b.add(std::move(op), operands);
  std::vector<Value> results;
  for (int i = 0; i < first.node().output_count; ++i) results.emplace_back(b, first.id() + i);
  return results;
}

Shape entry_shape(Value scanned) {
  if (scanned.rank() == 0) fail(ErrorCode::kInvalidModel, "a scalar has no axis to scan");
  return {scanned.shape().begin() + 1, scanned.shape().end()};
}

std::vector<Value> run_body(const ScanBody& body, const Iteration& iteration) {
  std::vector<Value> results = body(iteration);
  for (size_t i = 0; i < iteration.carried.size(); ++i) {
    const Value before = iteration.carried[i];
    if (i >= results.size() || results[i].rank() != before.rank())
      fail(ErrorCode::kInvalidModel, "its state {} must keep its rank", i);
    for (int axis = 0; axis < before.rank(); ++axis)
      results[i] = with_size(results[i], axis, before.dim(axis), "the next state");
  }
  return results;
}

std::vector<Value> scan_once(Builder& b, std::span<const Value> carried,
                             std::span<const Value> scanned, const ScanBody& body) {
  Iteration iteration = {
      b, b.scalar(DType::kI64, 0), {carried.begin(), carried.end()}, {}, std::identity()};
  for (const Value x : scanned) {
    const Shape shape = entry_shape(x);
    iteration.entries.push_back(reshape(slice(x, {0, 0, 1}), shape));
  }
  std::vector<Value> results = run_body(body, iteration);
  for (Value& entry : std::span(results).subspan(carried.size())) {
    Shape shape = entry.shape();
    shape.insert(shape.begin(), 1);
    entry = reshape(entry, shape);
  }
  return results;
}

}  // namespace

Value Region::parameter(const Type& type) {
  ++parameters_;
  outer_values_.emplace_back();
  return builder_.add(Input{std::to_string(outer_values_.size() - 1), type.dtype, type.shape});
}

Value Region::capture(Value outer) {
  if (const auto known = captures_.find(outer.id()); known != captures_.end()) return known->second;
  const Op& op = outer.node().op;
  const Op& origin = beneath_views(outer).node().op;
  Value inner;
  if (is_source(origin) && !is_any<Input>(origin)) {
    inner = is_view(op) ? builder_.add(op, {capture(outer.operand(0))}) : builder_.add(op);
  } else {
    inner = builder_.add(Input{std::to_string(outer_values_.size()), outer.dtype(), outer.shape()});
    outer_values_.push_back(outer);
  }
  return captures_[outer.id()] = inner;
}

std::shared_ptr<const Graph> Region::finish(std::span<const Value> results,
                                            std::vector<Value>& operands) {
  for (size_t i = 0; i < results.size(); ++i) builder_.output(std::to_string(i), results[i]);
  auto graph = std::make_shared<const Graph>(builder_.finish(parameters_));
  for (const Node* input : graph->inputs()) {
    if (const Value outer = outer_values_[std::stoul(input->as<Input>()->name)])
      operands.push_back(outer);
  }
  return graph;
}

std::vector<Value> add_region(Builder& b, If op, std::span<const Value> operands) {
  return add_with_symbols(b, std::move(op), operands);
}

std::vector<Value> add_region(Builder& b, Loop op, std::span<const Value> operands) {
  return add_with_symbols(b, std::move(op), operands);
}

std::vector<Value> scan(Builder& b, const Dim& steps, std::span<const Value> carried,
                        std::span<const Value> scanned, const ScanBody& body) {
  if (steps == 1) return scan_once(b, carried, scanned, body);
  Region region(b);
  Iteration iteration = {
      region.builder(), region.parameter({DType::kI64, {}}), {}, {}, [&](Value outer) {
        return region.capture(outer);
      }};
  for (const Value x : carried) iteration.carried.push_back(region.parameter(x.type()));
  for (const Value x : scanned)
    iteration.entries.push_back(region.parameter({x.dtype(), entry_shape(x)}));
  std::vector<Value> operands(carried.begin(), carried.end());
  operands.insert(operands.end(), scanned.begin(), scanned.end());
  const Loop op = {region.finish(run_body(body, iteration), operands), steps, std::ssize(carried),
                   std::ssize(scanned)};
  return add_region(b, op, operands);
}

Graph with_bodies(Graph graph, const std::function<Graph(const Graph& body)>& change) {
  const auto replace = [&](std::shared_ptr<const Graph>& body) {
    body = std::make_shared<const Graph>(change(*body));
  };
  for (Node& node : graph.nodes) {
    if (auto* loop = std::get_if<Loop>(&node.op)) replace(loop->body);
    if (auto* branch = std::get_if<If>(&node.op)) {
      replace(branch->then_body);
      replace(branch->else_body);
    }
  }
  return graph;
}

}  // namespace quench
