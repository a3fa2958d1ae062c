// Making If and Loop nodes.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace quench {

// A graph that is being made inside another. It may use the outer graph's symbols.
class Region {
 public:
  explicit Region(Builder& outer) : builder_(&outer) {}

  Builder& builder() { return builder_; }

  // The next input. All parameters come ahead of the first capture.
  Value parameter(const Type& type);
  // A value of the outer graph, as one of this. A constant stays a constant.
  Value capture(Value outer);

  // Adds to `operands` the outer values that the graph takes after its parameters.
  std::shared_ptr<const Graph> finish(std::span<const Value> results, std::vector<Value>& operands);

 private:
  Builder builder_;
  size_t parameters_ = 0;
  // For each input; a parameter has no value.
  std::vector<Value> outer_values_;
  std::unordered_map<ValueId, Value> captures_;
};

// Adds the node, with symbols for its open sizes, and gives all its results.
std::vector<Value> add_region(Builder& b, If op, std::span<const Value> operands);
std::vector<Value> add_region(Builder& b, Loop op, std::span<const Value> operands);

// One iteration of scan().
struct Iteration {
  Builder& builder;
  Value index;
  std::vector<Value> carried;
  // One entry along axis 0 of each scanned value.
  std::vector<Value> entries;
  // Every other outer value must pass through this before it is used.
  std::function<Value(Value outer)> capture;
};

// Gives the next carried values, in their shapes, and then one entry of each stacked result.
using ScanBody = std::function<std::vector<Value>(const Iteration& iteration)>;

// The last carried values, and then the stacked results. A single step makes no loop.
std::vector<Value> scan(Builder& b, const Dim& steps, std::span<const Value> carried,
                        std::span<const Value> scanned, const ScanBody& body);

// `graph` with each body of its If and Loop nodes replaced by what `change` makes of it.
Graph with_bodies(Graph graph, const std::function<Graph(const Graph& body)>& change);

}  // namespace quench
