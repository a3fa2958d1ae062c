// Graph to graph, ahead of writing ONNX.
#pragma once

#include "ir/builder.h"

namespace quench::onnx {

// The same graph and bodies, with plain constants, and only in ops that ONNX has an operator for.
Graph within_onnx(const Graph& graph);

// Each gives the same value in other ops, or no value where the op can stay.
Value spelled_map(ScalarOp op, std::span<const Value> operands);
Value spelled_product(const MatMul& op, Value x, Value weights);
Value spelled_routine(const Host& op, std::span<const Value> operands);

}  // namespace quench::onnx
