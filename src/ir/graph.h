// The one graph form, from import to planning.
#pragma once

#include <deque>
#include <limits>
#include <string>
#include <vector>

#include "ir/ops.h"

namespace quench {

struct Type {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

// "f32[batch, 768]"
std::string to_string(const Type& type);

// Where a node came from: the ONNX node's name and, where the exporter noted it, the module's.
struct Source {
  std::string node;
  std::string module = {};

  bool operator==(const Source&) const = default;
  // Whether either name is `pattern`, or fits it as a shell pattern.
  bool matches(const std::string& pattern) const;
};

// Adds those that are not there yet.
void merge_sources(std::vector<Source>& into, std::span<const Source> more);
// For messages: the first source, quoted.
std::string label_of(std::span<const Source> sources);

using ValueId = int32_t;

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  // The node defines output_count values with consecutive ids, from `output` on.
  ValueId output = 0;
  int output_count = 1;
  std::vector<Source> sources;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
};

// A fact about sizes that could not be proven, and is tested once the inputs' shapes are known.
struct Check {
  enum class Relation { kEqual, kEqualOrOne, kAtMost };  // kEqualOrOne: a == b or a == 1
  Relation relation = Relation::kEqual;
  Dim a;
  Dim b;
  // The node and what it needs, for the error message.
  std::string reason;

  bool holds(const Bindings& bindings) const;
};

// The sizes that a model was compiled for.
struct SymbolRange {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();
  std::string symbol;
  int64_t low = 0;
  int64_t high = kUnbounded;
};

struct GraphOutput {
  std::string name;
  ValueId value = 0;
};

// In SSA form: a node's operands come before it. Only a Builder makes one.
struct Graph {
  struct ValueInfo {
    Type type;
    int32_t node = 0;
  };

  // Deques, so that references stay valid while a builder adds to them.
  std::deque<Node> nodes;
  std::deque<ValueInfo> values;
  std::vector<GraphOutput> outputs;
  std::vector<Check> checks;
  std::vector<SymbolRange> ranges;

  const Type& type(ValueId value) const { return values[value].type; }
  const Node& producer(ValueId value) const { return nodes[values[value].node]; }

  // The Input nodes, in order.
  std::vector<const Node*> inputs() const;
  // For each value, how often it is an operand or an output.
  std::vector<int> use_counts() const;
  // What a chain of views reads in the end.
  ValueId beneath_views(ValueId value) const;
};

}  // namespace quench
