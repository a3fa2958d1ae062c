#include "quant/repairs/channel_classes.h"

#include <algorithm>
#include <numeric>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/evaluate.h"
#include "quant/columns.h"

namespace quench {
namespace {

using enum ScalarOp;
using Classes = std::optional<Tensor>;

// Classes are spelled out along the axes where they vary, for up to this many elements.
constexpr int64_t kLargestPattern = 1 << 17;

Tensor repeated(const Tensor& classes, const Extents& shape) {
  Extents strides = dense_strides(classes.shape());
  for (int axis = 0; axis < classes.rank(); ++axis) {
    if (classes.shape()[axis] == 1) strides[axis] = 0;
  }
  return strided_copy(classes, shape, strides);
}

Extents joint_shape(Extents shape, const Extents& other) {
  std::ranges::transform(shape, other, shape.begin(), std::ranges::max);
  return shape;
}

// `shape` with ones ahead of axis `first`, if the rest is known, small and not empty.
std::optional<Extents> pattern_shape(Shape shape, size_t first) {
  std::fill_n(shape.begin(), first, Dim(1));
  std::optional<Extents> extents = static_extents(shape);
  if (!extents || element_count(*extents) == 0 || element_count(*extents) > kLargestPattern)
    return std::nullopt;
  return extents;
}

// The pattern of the last axes repeats along the others, so it must divide the new last axes.
Classes tiled(const Tensor& classes, const Shape& from, const Shape& to) {
  const auto varies = std::ranges::find_if(classes.shape(), [](int64_t size) { return size > 1; });
  const std::optional<Extents> whole = pattern_shape(from, varies - classes.shape().begin());
  if (!whole) return std::nullopt;
  const Tensor pattern = repeated(classes, *whole);
  for (size_t first = to.size() + 1; first-- > 0;) {
    const std::optional<Extents> shape = pattern_shape(to, first);
    if (!shape) break;
    const int64_t size = element_count(*shape);
    if (size % pattern.size() == 0)
      return strided_copy(pattern, {size / pattern.size(), pattern.size()}, {{0, 1}})
          .reshaped(*shape);
  }
  return std::nullopt;
}

// Last axes along which nothing varies may have any size, if they stay apart from the others.
Classes reshaped(const Tensor& classes, const Shape& from, const Shape& to) {
  Extents head = classes.shape();
  while (!head.empty() && head.back() == 1) head.pop_back();
  const Dim tail = product(std::span(from).subspan(head.size()));
  for (size_t end = to.size(); end > 0; --end) {
    if (product(std::span(to).subspan(end)) != tail) continue;
    const Classes front = tiled(classes.reshaped(head), {from.begin(), from.begin() + head.size()},
                                {to.begin(), to.begin() + end});
    if (!front) break;
    Extents shape = front->shape();
    shape.resize(to.size(), 1);
    return front->reshaped(shape);
  }
  return tiled(classes, from, to);
}

class Tracer {
 public:
  explicit Tracer(const Graph& graph) : graph_(graph), classes_(graph.values.size()) {}

  ChannelClasses trace() && {
    for (const Node& node : graph_.nodes) {
      if (node.output_count == 1) classes_[node.output] = result_of(node);
      if (node.output_count != 1 || !(classes_[node.output] || is_product_with_constant(node))) {
        for (const ValueId input : node.inputs) fix(input);
      }
    }
    for (const GraphOutput& output : graph_.outputs) fix(output.value);
    for (Classes& classes : classes_) {
      if (!classes) continue;
      for (int64_t& member : classes->mutable_elements<int64_t>()) member = root_of(member);
    }
    return {std::move(classes_), std::ssize(parents_)};
  }

 private:
  int64_t root_of(int64_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  // The lowest is the root, so what joins kFixed is fixed.
  void join(int64_t a, int64_t b) {
    a = root_of(a);
    b = root_of(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  void fix(ValueId value) {
    if (!classes_[value]) return;
    for (const int64_t member : classes_[value]->elements<int64_t>())
      join(member, ChannelClasses::kFixed);
  }

  Tensor classes_or_fixed(ValueId value) const {
    return classes_[value].value_or(Tensor(DType::kI64, Extents(graph_.type(value).rank(), 1)));
  }

  bool varies_only_by_column(ValueId value) const {
    const Classes& classes = classes_[value];
    return classes && classes->rank() > 0 && classes->size() == classes->shape().back();
  }

  bool is_product_with_constant(const Node& node) const {
    const auto is_constant = [&](ValueId input) { return is_channel_constant(graph_, input); };
    return node.as<Map>() != nullptr && node.as<Map>()->op == kMultiply &&
           std::ranges::any_of(node.inputs, is_constant);
  }

  Classes result_of(const Node& node) {
    if (graph_.type(node.output).dtype != DType::kF32 || node.inputs.empty()) return std::nullopt;
    if (const Tensor* weights = rescalable_weights(graph_, node)) return layer(node, *weights);
    if (std::ranges::none_of(node.inputs,
                             [&](ValueId input) { return classes_[input].has_value(); }))
      return std::nullopt;
    if (const auto* map = node.as<Map>()) return mapped(map->op, node);
    if (const auto* concat = node.as<Concat>()) return joined(concat->axis, node);
    for (const ValueId other : std::span(node.inputs).subspan(1)) fix(other);
    if (!classes_[node.inputs[0]]) return std::nullopt;
    return std::visit([&](const auto& op) { return moved(op, *classes_[node.inputs[0]], node); },
                      node.op);
  }

  Classes layer(const Node& node, const Tensor& weights) {
    if (!varies_only_by_column(node.inputs[0])) fix(node.inputs[0]);
    Extents shape(graph_.type(node.output).rank(), 1);
    shape.back() = weights.shape()[1];
    Tensor classes(DType::kI64, shape);
    for (int64_t& member : classes.mutable_elements<int64_t>())
      member = parents_.emplace_back(std::ssize(parents_));
    return classes;
  }

  Classes mapped(ScalarOp op, const Node& node) {
    if (op == kAdd || op == kSubtract || op == kMin || op == kMax) {
      std::vector<ValueId> operands = node.inputs;
      std::erase_if(operands, [&](ValueId input) { return is_channel_constant(graph_, input); });
      return merged(operands);
    }
    if (is_product_with_constant(node)) return std::nullopt;
    if (op != kMultiply && op != kDivide && op != kPrelu && op != kNegate && op != kAbs &&
        op != kCopy)
      return std::nullopt;
    // A gate is computed after what it gates.
    std::vector<ValueId> operands = node.inputs;
    if (op == kMultiply && classes_[operands[1]] &&
        (!classes_[operands[0]] || operands[1] < operands[0]))
      std::swap(operands[0], operands[1]);
    if (operands.size() > 1) fix(operands[1]);
    return classes_[operands[0]];
  }

  // Joins the classes at equal positions.
  Classes merged(std::span<const ValueId> values) {
    Extents shape = classes_or_fixed(values[0]).shape();
    for (const ValueId value : values) shape = joint_shape(shape, classes_or_fixed(value).shape());
    if (element_count(shape) > kLargestPattern) return std::nullopt;
    Tensor first = repeated(classes_or_fixed(values[0]), shape);
    for (const ValueId value : values.subspan(1)) {
      const Tensor other = repeated(classes_or_fixed(value), shape);
      for (int64_t i = 0; i < first.size(); ++i)
        join(first.elements<int64_t>()[i], other.elements<int64_t>()[i]);
    }
    return first;
  }

  Classes joined(int64_t axis, const Node& node) {
    Extents shape(graph_.type(node.output).rank(), 1);
    for (const ValueId piece : node.inputs)
      shape = joint_shape(shape, classes_or_fixed(piece).shape());
    if (shape[axis] == 1) return merged(node.inputs);
    const Dim& size = graph_.type(node.output).shape[axis];
    shape[axis] = 1;
    if (!size.is_constant() || size.constant() > kLargestPattern / element_count(shape))
      return std::nullopt;
    std::vector<Tensor> pieces;
    for (const ValueId piece : node.inputs) {
      if (!graph_.type(piece).shape[axis].is_constant()) return std::nullopt;
      shape[axis] = graph_.type(piece).shape[axis].constant();
      pieces.push_back(repeated(classes_or_fixed(piece), shape));
    }
    return concatenate(pieces, static_cast<int>(axis));
  }

  // Ops on one tensor with classes.
  template <class Kind>
  Classes moved(const Kind& op, const Tensor& classes, const Node& node) const {
    const Extents& shape = classes.shape();
    if constexpr (std::is_same_v<Kind, Reshape>) {
      return reshaped(classes, graph_.type(node.inputs[0]).shape, op.shape);
    } else if constexpr (std::is_same_v<Kind, Transpose>) {
      return transposed(classes, op.permutation);
    } else if constexpr (std::is_same_v<Kind, Broadcast>) {
      return classes;
    } else if constexpr (std::is_same_v<Kind, Slice>) {
      if (shape[op.axis] == 1) return classes;
      if (static_extents({{op.start, op.size, op.step}}) && op.size != 0)
        return evaluate_op(op, {&classes, 1}, {})[0];
    } else if constexpr (std::is_same_v<Kind, Window>) {
      Extents longer = shape;
      longer.insert(longer.begin() + op.axis, 1);
      if (shape[op.axis] == 1) return classes.reshaped(longer);
    } else if constexpr (std::is_same_v<Kind, Gather>) {
      const auto* indices = graph_.producer(node.inputs[1]).as<Const>();
      if (indices != nullptr && shape[op.axis] > 1 && are_within(indices->plain(), shape[op.axis]))
        return evaluate_op(op, {{classes, indices->plain()}}, {})[0];
    } else if constexpr (std::is_same_v<Kind, Pool>) {
      if (varies_only_by_column(node.inputs[0])) return classes;
    } else if constexpr (std::is_same_v<Kind, Resample>) {
      if (shape[op.axis] == 1) return classes;
    } else if constexpr (std::is_same_v<Kind, Reduce>) {
      if (shape.back() == 1 && op.op != kMultiply) return classes;
    }
    return std::nullopt;
  }

  static bool are_within(const Tensor& indices, int64_t size) {
    const auto is_within = [=](int64_t index) { return index >= -size && index < size; };
    return indices.size() > 0 && std::ranges::all_of(to_integers(indices), is_within);
  }

  const Graph& graph_;
  std::vector<Classes> classes_;
  std::vector<int64_t> parents_ = {ChannelClasses::kFixed};
};

}  // namespace

ChannelClasses find_channel_classes(const Graph& graph) { return Tracer(graph).trace(); }

const Tensor* rescalable_weights(const Graph& graph, const Node& node) {
  if (!is_any<MatMul, Conv>(node.op)) return nullptr;
  const auto* weights = graph.producer(node.inputs[1]).as<Const>();
  if (weights == nullptr || !weights->layout.empty()) return nullptr;
  const Tensor& matrix = weights->stored;
  const bool fits = matrix.dtype() == DType::kF32 && matrix.rank() == 2 && matrix.size() > 0;
  return fits && all_finite(matrix.elements<float>()) ? &matrix : nullptr;
}

bool is_channel_constant(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (node.as<Broadcast>() != nullptr) value = node.inputs[0];
  const auto* constant = graph.producer(value).as<Const>();
  return constant != nullptr && constant->layout.empty() &&
         (constant->stored.rank() == 0 ||
          constant->stored.size() == constant->stored.shape().back());
}

}  // namespace quench
