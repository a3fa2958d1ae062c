// The part of the reference evaluator that walks graphs. evaluate.cpp has the single ops.
#include <algorithm>

#include "base/arrays.h"
#include "ir/bind.h"
#include "ir/evaluate.h"
#include "ir/symbols.h"

namespace quench {
namespace {

using Operands = std::span<const Tensor>;

std::vector<Tensor> run_branch(const If& op, Operands operands, const Bindings& bindings) {
  const size_t taken = op.then_body->inputs().size();
  return to_integers(operands[0])[0] != 0
             ? evaluate_body(*op.then_body, operands.subspan(1, taken), bindings)
             : evaluate_body(*op.else_body, operands.subspan(1 + taken), bindings);
}

Tensor entry_of(const Tensor& scanned, int64_t index) {
  return scanned.rows(index, 1).reshaped({scanned.shape().begin() + 1, scanned.shape().end()});
}

// With no entries, the sizes that only the body knows are zero.
Tensor stack(std::vector<Tensor> entries, const Loop& op, const Type& type, Bindings bindings) {
  if (entries.empty()) {
    for (const std::string& symbol : op.symbols) bindings.emplace(symbol, 0);
    return {type.dtype, evaluate(type.shape, bindings)};
  }
  const Extents first = entries[0].shape();
  Extents row = first;
  row.insert(row.begin(), 1);
  for (Tensor& entry : entries) {
    check_stackable(first, entry.shape());
    entry = entry.reshaped(row);
  }
  return concatenate(entries, 0);
}

std::vector<Tensor> run_loop(const Graph& graph, const Node& node, Operands operands,
                             const Bindings& outer) {
  const Loop& op = *node.as<Loop>();
  std::vector<Tensor> inputs(operands.begin(), operands.end());
  inputs.insert(inputs.begin(), Tensor());
  std::vector<std::vector<Tensor>> stacked(node.output_count - op.carried);
  const int64_t limit = op.limit.evaluate(outer);
  for (int64_t i = 0; i < limit && (!op.conditional || to_integers(inputs[1])[0] != 0); ++i) {
    Bindings bindings = outer;
    inputs[0] = integer_tensor_of(DType::kI64, {}, {{i}});
    for (int k = 0; k < op.carried + op.scanned; ++k) {
      if (k < op.carried) {
        define_from_shape(op.symbols, graph.type(node.output + k).shape, inputs[k + 1].shape(),
                          bindings);
      } else {
        inputs[k + 1] = entry_of(operands[k], i);
      }
    }
    const std::vector<Tensor> outputs = evaluate_body(*op.body, inputs, bindings);
    std::copy_n(outputs.begin(), op.carried, inputs.begin() + 1);
    for (size_t k = 0; k < stacked.size(); ++k) stacked[k].push_back(outputs[op.carried + k]);
  }
  std::vector<Tensor> results(inputs.begin() + 1, inputs.begin() + 1 + op.carried);
  for (const std::vector<Tensor>& entries : stacked) {
    const Type& type = graph.type(node.output + static_cast<ValueId>(results.size()));
    results.push_back(stack(entries, op, type, outer));
  }
  return results;
}

std::vector<Tensor> run_barrier(const Graph& graph, const Node& node, Operands operands,
                                Bindings& bindings) {
  if (const auto* to_dims = node.as<ToDims>()) {
    define_from_elements(*to_dims, operands[0].elements<int64_t>().data(), bindings);
    return {Tensor(DType::kI64, {0})};
  }
  std::vector<Tensor> results = node.as<If>() != nullptr
                                    ? run_branch(*node.as<If>(), operands, bindings)
                                    : run_loop(graph, node, operands, bindings);
  for (int i = 0; i < node.output_count; ++i) {
    define_from_shape(defined_symbols(node.op), graph.type(node.output + i).shape,
                      results[i].shape(), bindings);
  }
  return results;
}

}  // namespace

std::vector<Tensor> evaluate_body(const Graph& graph, Operands inputs, Bindings bindings) {
  check_known(graph.checks, bindings);
  std::vector<Tensor> values(graph.values.size());
  std::vector<int> uses = graph.use_counts();
  size_t next_input = 0;
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(values[input]);
      if (--uses[input] == 0) values[input] = Tensor();
    }
    if (node.as<Input>() != nullptr) operands.push_back(inputs[next_input++]);
    const auto compute = [&] {
      return is_barrier(node.op) ? run_barrier(graph, node, operands, bindings)
                                 : evaluate_op(node.op, operands, bindings);
    };
    const std::vector<Tensor> results =
        node.sources.empty() || node.as<Fused>() != nullptr
            ? compute()
            : with_context([&] { return "node " + label_of(node.sources); }, compute);
    std::ranges::copy(results, values.begin() + node.output);
    if (is_barrier(node.op)) check_known(graph.checks, bindings);
  }
  std::vector<Tensor> outputs;
  for (const GraphOutput& output : graph.outputs) outputs.push_back(values[output.value]);
  return outputs;
}

std::vector<Tensor> evaluate(const Graph& graph, Operands inputs) {
  return evaluate_body(graph, inputs, bind_symbols(graph, inputs));
}

}  // namespace quench
