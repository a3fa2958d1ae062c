// The reference evaluator: slow and plain, the oracle for every pass and kernel.
#pragma once

#include "ir/graph.h"

namespace quench {

// The graph's outputs, for inputs in the order of graph.inputs().
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

// The same for a graph inside another, whose symbols it may use.
std::vector<Tensor> evaluate_body(const Graph& graph, std::span<const Tensor> inputs,
                                  Bindings bindings);

// The results of one op that is no barrier, and whose operands have passed infer().
std::vector<Tensor> evaluate_op(const Op& op, std::span<const Tensor> operands,
                                const Bindings& bindings);

// The error for a Gather's bad index, in the same words on every path.
// Those of a RaggedAttention.
void check_offsets(std::span<const int64_t> offsets, int64_t tokens);

[[noreturn]] void fail_on_index(int64_t index, int64_t size);

}  // namespace quench
