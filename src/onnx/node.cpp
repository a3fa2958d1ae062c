#include "onnx/node.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/run_time_sizes.h"

namespace quench::onnx {
namespace {

[[noreturn]] void fail_on_attribute(std::string_view name, std::string_view kind) {
  fail(ErrorCode::kInvalidModel, "it needs the attribute {}, with {}", name, kind);
}

}  // namespace

Value OnnxNode::input(size_t index) const {
  if (!has_input(index)) fail(ErrorCode::kInvalidModel, "its input {} is missing", index);
  return inputs_[index];
}

std::span<const Value> OnnxNode::inputs() const {
  for (size_t i = 0; i < std::max<size_t>(inputs_.size(), 1); ++i) input(i);
  return inputs_;
}

std::vector<Dim> OnnxNode::dims(size_t index) const { return integers_in(input(index)); }

Extents OnnxNode::integers(size_t index) const {
  std::optional<Extents> values = static_extents(dims(index));
  if (!values) fail(ErrorCode::kUnsupported, "its input {} must be constant", index);
  return std::move(*values);
}

const AttributeProto* OnnxNode::find(std::string_view name) const {
  for (const AttributeProto& attribute : proto_.attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

// Writers that follow proto3 leave a zero out, so an attribute with no value at all is zero.
int64_t OnnxNode::integer(std::string_view attribute, std::optional<int64_t> fallback) const {
  const AttributeProto* found = find(attribute);
  if (found == nullptr && fallback) return *fallback;
  if (found == nullptr || found->integers.size() > 1 || !found->reals.empty() ||
      !found->text.empty() || found->tensor) {
    fail_on_attribute(attribute, "one integer");
  }
  return found->integers.empty() ? 0 : found->integers[0];
}

double OnnxNode::real(std::string_view attribute, std::optional<double> fallback) const {
  const AttributeProto* found = find(attribute);
  if (found == nullptr && fallback) return *fallback;
  if (found == nullptr || found->reals.size() > 1) fail_on_attribute(attribute, "one float");
  return found->reals.empty() ? static_cast<double>(integer(attribute)) : found->reals[0];
}

std::string_view OnnxNode::text(std::string_view attribute, std::string_view fallback) const {
  return has(attribute) ? find(attribute)->text : fallback;
}

std::vector<std::string_view> OnnxNode::texts(std::string_view attribute) const {
  return has(attribute) ? find(attribute)->texts : std::vector<std::string_view>();
}

Extents OnnxNode::integers(std::string_view attribute, const Extents& fallback) const {
  const AttributeProto* found = find(attribute);
  if (found == nullptr) return fallback;
  if (!found->reals.empty() || !found->text.empty() || found->tensor)
    fail_on_attribute(attribute, "integers");
  return found->integers;
}

std::vector<double> OnnxNode::reals(std::string_view attribute) const {
  const AttributeProto* found = find(attribute);
  if (found == nullptr) return {};
  if (!found->text.empty() || found->tensor) fail_on_attribute(attribute, "floats");
  if (!found->reals.empty()) return found->reals;
  return {found->integers.begin(), found->integers.end()};
}

Tensor OnnxNode::tensor(std::string_view attribute) const {
  const AttributeProto* found = find(attribute);
  if (found != nullptr && found->sparse_tensor) return tensors_.read(*found->sparse_tensor);
  if (found == nullptr || !found->tensor) fail_on_attribute(attribute, "a tensor");
  return tensors_.read(*found->tensor);
}

std::string_view OnnxNode::graph(std::string_view attribute) const {
  const AttributeProto* found = find(attribute);
  if (found == nullptr || found->graphs.size() != 1) fail_on_attribute(attribute, "one graph");
  return found->graphs[0];
}

Extents OnnxNode::attribute_or_input(std::string_view attribute, size_t index) const {
  return has_input(index) ? integers(index) : integers(attribute, {});
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::kInvalidModel, "there is no axis {} at rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Extents resolve_axes(Extents axes, int64_t rank) {
  for (int64_t& axis : axes) axis = resolve_axis(axis, rank);
  std::sort(axes.begin(), axes.end());
  if (std::adjacent_find(axes.begin(), axes.end()) != axes.end()) {
    fail(ErrorCode::kInvalidModel, "the axes {} name one axis twice", to_string(axes));
  }
  return axes;
}

void need_rank(Value x, int rank) {
  if (x.rank() == rank) return;
  fail(ErrorCode::kInvalidModel, "it needs {} axes, but has the shape {}", rank,
       to_string(x.shape()));
}

Value positions(Builder& b, const Dim& size, int64_t axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return b.add(Reshape{shape}, {b.add(Iota{size})});
}

}  // namespace quench::onnx
