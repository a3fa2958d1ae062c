// What an operator's translation sees of its ONNX node.
#pragma once

#include <functional>

#include "ir/builder.h"
#include "onnx/proto.h"
#include "onnx/tensor_reader.h"

namespace quench::onnx {

class OnnxNode {
 public:
  // An input that is left out has no value.
  OnnxNode(const NodeProto& proto, std::vector<Value> inputs, int64_t opset, TensorReader& tensors)
      : proto_(proto), inputs_(std::move(inputs)), opset_(opset), tensors_(tensors) {}

  // The same attributes, with other inputs.
  OnnxNode with_inputs(std::vector<Value> inputs) const {
    return {proto_, std::move(inputs), opset_, tensors_};
  }

  int64_t opset() const { return opset_; }

  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  Value input(size_t index) const;
  // At least one, and none left out.
  std::span<const Value> inputs() const;
  size_t output_count() const { return proto_.outputs.size(); }
  bool has_output(size_t index) const {
    return index < output_count() && !proto_.outputs[index].empty();
  }

  // An input's elements; see ir/run_time_sizes.h.
  std::vector<Dim> dims(size_t index) const;
  // An input's elements, which must be constant.
  Extents integers(size_t index) const;

  bool has(std::string_view attribute) const { return find(attribute) != nullptr; }
  // Without a fallback, the attribute is required.
  int64_t integer(std::string_view attribute, std::optional<int64_t> fallback = {}) const;
  double real(std::string_view attribute, std::optional<double> fallback = {}) const;
  std::string_view text(std::string_view attribute, std::string_view fallback) const;
  std::vector<std::string_view> texts(std::string_view attribute) const;
  Extents integers(std::string_view attribute, const Extents& fallback) const;
  std::vector<double> reals(std::string_view attribute) const;
  Tensor tensor(std::string_view attribute) const;
  // Serialized.
  std::string_view graph(std::string_view attribute) const;

  // A list that older opsets give as an attribute and newer ones as an input. Empty if left out.
  Extents attribute_or_input(std::string_view attribute, size_t index) const;

 private:
  const AttributeProto* find(std::string_view name) const;

  const NodeProto& proto_;
  std::vector<Value> inputs_;
  int64_t opset_;
  TensorReader& tensors_;
};

// An axis that may count from the end, as one that does not.
int64_t resolve_axis(int64_t axis, int64_t rank);
// Likewise, sorted. Fails on duplicates.
Extents resolve_axes(Extents axes, int64_t rank);

void need_rank(Value x, int rank);

// 0, 1, ... along `axis` of a shape with `rank` axes.
Value positions(Builder& b, const Dim& size, int64_t axis, int rank);

// What an operator gives: one value, or one for each output.
struct Results : std::vector<Value> {
  Results(Value value) : vector{value} {}  // NOLINT(google-explicit-constructor)
  Results(std::vector<Value> values)
      : vector(std::move(values)) {}  // NOLINT(google-explicit-constructor)
};

struct Operator {
  std::string_view name;
  std::function<Results(Builder& b, const OnnxNode& node)> translate;
};

}  // namespace quench::onnx
