#include "ir/samples.h"

#include <algorithm>

#include "ir/routines.h"
#include "ir/symbols.h"

namespace quench {
namespace {

// Each node must keep this true: a value either does not depend on the batch, or has it in the size
// of one axis, along which its samples follow one another.
class Separation {
 public:
  explicit Separation(const std::string& batch) : batch_(batch) {}

  bool holds_in(const Graph& graph) const {
    return std::ranges::all_of(graph.nodes, [&](const Node& node) { return holds(graph, node); });
  }

  // The number of axes, if none has the batch.
  int64_t axis_in(const Shape& shape) const {
    return std::ranges::find_if(shape, [&](const Dim& size) { return has_batch(Shape{size}); }) -
           shape.begin();
  }

  bool has_batch(const auto& part) const {
    Symbols symbols;
    collect_symbols(part, symbols);
    return symbols.contains(batch_);
  }

 private:
  bool is_batch_of_samples(const Shape& shape) const {
    const int64_t axis = axis_in(shape);
    if (axis == std::ssize(shape)) return false;
    const std::optional<Dim> each = exact_div(shape[axis], Dim::symbol(batch_));
    Shape sample = shape;
    if (each) sample[axis] = *each;
    return !has_batch(sample);
  }

  bool holds(const Graph& graph, const Node& node) const {
    if (const auto* fused = node.as<Fused>()) return holds_in(*fused->body);
    const auto* host = node.as<Host>();
    if (is_barrier(node.op) || (host != nullptr && routine_named(host->routine).is_random))
      return false;
    if (!is_any<Input, Reshape, Broadcast>(node.op) && has_batch(node.op)) return false;
    const Shape& result = graph.type(node.output).shape;
    const auto is_batched = [&](ValueId value) { return has_batch(graph.type(value).shape); };
    if (!has_batch(result) && std::ranges::none_of(node.inputs, is_batched)) return true;
    if (!is_batch_of_samples(result)) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Shape& operand = graph.type(node.inputs[i]).shape;
      if (has_batch(operand) ? !keeps_apart(node.op, i, operand, result) : is_any<Reshape>(node.op))
        return false;
    }
    return true;
  }

  // For the operand with this number, which has the batch.
  bool keeps_apart(const Op& op, size_t number, const Shape& operand, const Shape& result) const {
    const int64_t axis = axis_in(operand);
    const int64_t last = std::ssize(operand) - 1;
    if (is_elementwise(op) || is_any<Transpose>(op)) return true;
    if (is_any<Broadcast, Quantize, Dequantize>(op)) return operand[axis] == result[axis];
    if (is_any<Reshape>(op)) {
      return product(std::span(operand).first(axis)) ==
             product(std::span(result).first(axis_in(result)));
    }
    if (is_row_op(op)) return axis != last;
    if (is_any<MatMul>(op)) return axis != (number == 0 ? last : last - 1);
    if (is_any<GroupedMatMul>(op)) return number == 0 && axis != last;
    if (is_any<Conv, Pool>(op)) return number == 0 && axis == 0;
    if (is_any<Attention>(op)) return axis == 0;
    if (const auto* lookup = std::get_if<Gather>(&op)) return number == 1 || axis != lookup->axis;
    if (const auto* joining = std::get_if<Concat>(&op)) return axis != joining->axis;
    if (const auto* run = std::get_if<Slice>(&op)) return axis != run->axis;
    if (const auto* window = std::get_if<Window>(&op)) return axis != window->axis;
    const auto* resampling = std::get_if<Resample>(&op);
    return resampling != nullptr && number == 0 && axis != resampling->axis;
  }

  const std::string& batch_;
};

}  // namespace

bool keeps_samples_apart(const Graph& graph, const std::string& batch) {
  const Separation separation(batch);
  const auto leads = [&](ValueId value) {
    const Shape& shape = graph.type(value).shape;
    return !shape.empty() && separation.axis_in(shape) == 0;
  };
  const auto is_divisible = [&](const Node* input) {
    return leads(input->output) || !separation.has_batch(input->op);
  };
  return std::ranges::all_of(graph.inputs(), is_divisible) &&
         std::ranges::all_of(graph.outputs, leads, &GraphOutput::value) &&
         separation.holds_in(graph);
}

}  // namespace quench
