// Reading and writing a table at given coordinates.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

// Fails the run for an index that is out of range, and resolves one that counts from the end.
Value checked_index(Value index, const Dim& size);

// table[coordinates[0], coordinates[1], .., :], for valid coordinates that broadcast together.
Value gather_at(Value table, std::span<const Value> coordinates);

// `table` with `updates` where gather_at() would read, in order. `op` joins each update with what
// is there; kCopy replaces that.
Value scatter_at(Value table, std::span<const Value> coordinates, Value updates, ScalarOp op);

// The coordinates that are the valid `indices` along `axis`, and their own positions elsewhere.
std::vector<Value> coordinates_along(Value indices, int64_t axis);

// The axis of GatherElements or ScatterElements. Along the others, the indices must fit the data.
int64_t element_axis(Builder& b, const OnnxNode& node);

// The indices of GatherND or ScatterND, cut up along their last axis.
std::vector<Value> index_columns(const OnnxNode& node, int64_t batch_axes);

}  // namespace quench::onnx
