#include "quant/calibration/padding.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/text.h"
#include "passes/fusion/fusion_groups.h"

namespace quench {
namespace {

constexpr ValueId kUnread = -2;
constexpr ValueId kUngated = -1;
// A score that is lowered by this much has no weight left.
constexpr float kHidden = -1000;

ValueId beneath_broadcast(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  return node.as<Broadcast>() != nullptr ? node.inputs[0] : value;
}

// The mask with one element for each row, at whose zeros `node` drops the rows of an operand.
ValueId gate_of(const Graph& graph, const Node& node, size_t operand) {
  const auto* op = node.as<Map>();
  const bool selects = op != nullptr && op->op == ScalarOp::kSelect && operand == 1;
  if (!selects && (op == nullptr || op->op != ScalarOp::kMultiply)) return kUngated;
  const ValueId mask = beneath_broadcast(graph, node.inputs[1 - operand]);
  const Space rows = {Space::of(graph.type(node.output).shape).rows, 1};
  return Space::of(graph.type(mask).shape) == rows ? mask : kUngated;
}

bool works_by_rows(const Graph& graph, const Node& node, size_t operand) {
  return is_elementwise(node.op) || is_row_op(node.op) ||
         (node.as<MatMul>() != nullptr && operand == 0) ||
         (node.as<Reshape>() != nullptr && keeps_rows(graph, node.output));
}

// For each value, the gate that all its uses lie behind.
std::vector<ValueId> find_gates(const Graph& graph) {
  std::vector<ValueId> gates(graph.values.size(), kUnread);
  for (const GraphOutput& output : graph.outputs) gates[output.value] = kUngated;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      ValueId gate = works_by_rows(graph, *node, i) ? gates[node->output] : kUngated;
      if (gate < 0) gate = gate_of(graph, *node, i);
      ValueId& known = gates[node->inputs[i]];
      known = known == kUnread || known == gate ? gate : kUngated;
    }
  }
  return gates;
}

// From a mask [samples, heads, queries, keys]: [samples, keys], true where some query sees the key.
Tensor visible_keys(const Tensor& mask, bool replaces) {
  const int64_t keys = mask.shape().back();
  Tensor visible(DType::kBool, {mask.shape()[0], keys});
  const Tensor floats = cast(mask, DType::kF32);
  const std::span<const float> values = floats.elements<float>();
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (replaces ? values[i] == 0 : values[i] > kHidden)
      visible.mutable_elements<uint8_t>()[i / (mask.size() / mask.shape()[0]) * keys + i % keys] =
          1;
  }
  return visible;
}

// How many neighbouring rows of a tensor lie at one position; 0 unless it has these positions.
int64_t rows_per_position(const Extents& shape, int64_t rows, int64_t positions) {
  int64_t leading = 1;
  for (size_t axis = 0; axis + 1 < shape.size() && leading < positions; ++axis)
    leading *= shape[axis];
  return leading == positions ? rows / positions : 0;
}

bool is_time_major(const Extents& shape, int64_t samples) {
  return shape.size() > 2 && shape[0] != samples && shape[1] == samples;
}

}  // namespace

Padding::Padding(const Graph& graph, const std::string& mask, std::span<const ValueId> tensors)
    : graph_(graph), may_be_mask_(graph.inputs().size(), true) {
  const std::vector<const Node*> inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size() && !mask.empty(); ++i) {
    if (inputs[i]->as<Input>()->name == mask) named_input_ = i;
  }
  if (!mask.empty() && !named_input_) {
    fail(ErrorCode::kInvalidArgument, "--mask {} names no input; the model takes {}", quote(mask),
         join(inputs, ", ", [](const Node* node) { return quote(node->as<Input>()->name); }));
  }
  for (const Node& node : graph.nodes) {
    if (named_input_ || node.as<Attention>() == nullptr) continue;
    for (size_t i = 3; i < node.inputs.size(); ++i) {
      const size_t known = masks_.size();
      const bool replaces = node.as<Attention>()->mask_replaces && i + 1 == node.inputs.size();
      if (!is_any<Const>(graph.producer(graph.beneath_views(node.inputs[i])).op) &&
          watch(beneath_broadcast(graph, node.inputs[i])) == known)
        attention_masks_.push_back({known, replaces});
    }
  }
  const std::vector<ValueId> gates = find_gates(graph);
  for (const ValueId tensor : tensors) {
    if (gates[tensor] >= 0) gates_[tensor] = watch(gates[tensor]);
  }
}

size_t Padding::watch(ValueId mask) {
  const size_t index = std::ranges::find(masks_, mask) - masks_.begin();
  if (index == masks_.size()) masks_.push_back(mask);
  return index;
}

void Padding::read(std::span<const Tensor> inputs, std::span<const Tensor> masks) {
  positions_.clear();
  if (named_input_) positions_.push_back(cast(inputs[*named_input_], DType::kBool));
  for (const auto& [index, replaces] : attention_masks_)
    positions_.push_back(visible_keys(masks[index], replaces));
  for (const auto& [tensor, index] : gates_) open_gates_[index] = cast(masks[index], DType::kBool);
  match_inputs(inputs);
}

void Padding::match_inputs(std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    may_be_mask_[i] = may_be_mask_[i] && std::ranges::any_of(positions_, [&](const Tensor& real) {
                        return real.shape() == inputs[i].shape() &&
                               identical(real, cast(inputs[i], DType::kBool));
                      });
    if (!may_be_mask_[i]) continue;
    const std::vector<double> values = to_doubles(inputs[i]);
    has_seen_padding_ |= std::ranges::count(values, 0) > 0;
  }
}

void Padding::skip_rows(ValueId tensor, const Extents& shape, std::span<RowUse> uses) const {
  const int64_t rows = std::ssize(uses);
  // Where several masks fit, a row is real if any of them says so.
  std::vector<bool> is_real;
  for (const Tensor& real : positions_) {
    const int64_t run =
        real.rank() > 0 && real.size() > 0 ? rows_per_position(shape, rows, real.size()) : 0;
    if (run == 0) continue;
    is_real.resize(rows);
    const int64_t samples = real.shape()[0];
    const bool is_transposed = is_time_major(shape, samples);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t at = row / run;
      const int64_t position =
          is_transposed ? at % samples * (real.size() / samples) + at / samples : at;
      if (real.elements<uint8_t>()[position] != 0) is_real[row] = true;
    }
  }
  const auto gate = gates_.find(tensor);
  const Tensor* open = gate != gates_.end() ? &open_gates_.at(gate->second) : nullptr;
  for (int64_t row = 0; row < rows; ++row) {
    const bool is_dropped =
        open != nullptr && open->size() == rows && open->elements<uint8_t>()[row] == 0;
    if (is_dropped || (!is_real.empty() && !is_real[row])) uses[row] = RowUse::kSkip;
  }
}

std::string Padding::input_name() const {
  const size_t index =
      named_input_.value_or(std::ranges::find(may_be_mask_, true) - may_be_mask_.begin());
  if (index == may_be_mask_.size() || !has_seen_padding_) return "";
  return graph_.inputs()[index]->as<Input>()->name;
}

int64_t sample_of_row(const Extents& shape, int64_t rows, int64_t samples, int64_t row) {
  if (is_time_major(shape, samples)) return row / (rows / shape[0] / samples) % samples;
  return rows % samples == 0 ? row / (rows / samples) : 0;
}

}  // namespace quench
