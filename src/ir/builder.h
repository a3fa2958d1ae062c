// Makes graphs. Each node is type-checked, simplified, folded and merged with its duplicates as it
// is added, so passes never see constant subexpressions or shape arithmetic.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/graph.h"

namespace quench {

class Builder;

// A value in the graph that a Builder is making.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  bool operator==(const Value&) const = default;

  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  const Node& node() const;
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  // A negative axis counts from the end.
  const Dim& dim(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

  // The op that makes this value, if it is of that kind.
  template <class Kind>
  const Kind* as() const {
    return node().as<Kind>();
  }
  bool is(ScalarOp op) const { return as<Map>() != nullptr && as<Map>()->op == op; }
  Value operand(size_t index) const { return {*builder_, node().inputs[index]}; }

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = 0;
};

class Builder {
 public:
  // kVerbatim only checks types: for text that must come back as it was written.
  enum class Mode { kSimplify, kVerbatim };

  explicit Builder(Mode mode = Mode::kSimplify) : mode_(mode) {}
  // For a graph inside the one that `outer` is making.
  explicit Builder(Builder* outer)
      : mode_(outer->mode_), sources_(outer->sources_), outermost_(outer->outermost_) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // The node's result; further results have the following ids.
  Value add(Op op, std::span<const Value> operands);
  Value add(Op op, std::initializer_list<Value> operands = {}) {
    return add(std::move(op), std::span(operands));
  }

  Value constant(Tensor tensor) { return add(Const{std::move(tensor)}); }
  // Of rank 0.
  Value scalar(DType dtype, double value);
  // A Const if all of `values` are constant.
  Value from_dims(DType dtype, Extents shape, std::vector<Dim> values);

  // Frees a constant that no output will need.
  void drop_elements(Value constant);

  // A name that no input's size has, and that was not given before.
  std::string new_symbol();
  // The symbols of a ToDims on `sizes`, which is added unless there is one.
  const Shape& read_sizes(Value sizes);

  // Nodes and checks made from now on come from these.
  void set_sources(std::vector<Source> sources) { sources_ = std::move(sources); }
  const std::vector<Source>& sources() const { return sources_; }
  void add_sources(std::span<const Source> more) { merge_sources(sources_, more); }

  // Proves `check`, fails, or leaves it for when shapes are known.
  void require(Check check);
  // Takes over another graph's checks and ranges.
  void inherit_facts(std::span<const Check> checks, std::span<const SymbolRange> ranges);
  // The size that a and b broadcast to, in its simplest form given the checks so far.
  Dim broadcast_size(const Dim& a, const Dim& b) const;

  void output(std::string name, Value value) {
    graph_.outputs.push_back({std::move(name), value.id()});
  }

  const Graph& graph() const { return graph_; }
  // Drops what no output needs, except what defines symbols and the first `kept_inputs` inputs.
  // Values are invalid afterwards.
  Graph finish(size_t kept_inputs = SIZE_MAX);

 private:
  void record(std::vector<Check> checks);
  void keep(Check check);

  Mode mode_;
  Graph graph_;
  std::vector<Source> sources_;
  std::unordered_map<std::string, ValueId> known_nodes_;
  std::unordered_set<std::string> known_checks_;
  std::unordered_map<ValueId, Shape> read_sizes_;
  Builder* outermost_ = this;
  std::set<std::string> input_symbols_;
  int64_t new_symbols_ = 0;
};

inline const Node& Value::node() const { return builder_->graph().producer(id_); }
inline const Type& Value::type() const { return builder_->graph().type(id_); }

}  // namespace quench
