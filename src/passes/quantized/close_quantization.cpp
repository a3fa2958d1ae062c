#include <algorithm>
#include <map>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "ir/windows.h"
#include "passes/quantized/grid.h"
#include "passes/quantized/imported_quantization.h"
#include "passes/quantized/quantized_weights.h"

namespace quench {
namespace {

using enum ScalarOp;
using Operands = std::span<const Value>;

// Takes a Map with a number off `x`. The builder leaves out those with the neutral number.
double peel(Value& x, ScalarOp op, double neutral) {
  const std::optional<double> number = x.is(op) ? uniform_value(x.operand(1)) : std::nullopt;
  if (number) x = x.operand(0);
  return number.value_or(neutral);
}

// For a Cast of `x` to `dtype`.
Value as_quantize(Value x, DType dtype) {
  if (x.dtype() != DType::kF32) return {};
  double zero_point = 0;
  if (dtype != DType::kE4M3) {
    zero_point = peel(x, kAdd, 0);
    if (!x.is(kRound)) return {};
    x = x.operand(0);
  }
  const std::optional<Grid> grid = Grid::checked(dtype, peel(x, kDivide, 1), zero_point);
  return grid ? grid->quantize(x) : Value();
}

Value as_dequantize(Value x) {
  if (x.as<Dequantize>() != nullptr) return x;
  const double scale = peel(x, kMultiply, 1);
  const double zero_point = peel(x, kSubtract, 0);
  if (x.as<Cast>() == nullptr || x.dtype() != DType::kF32) return {};
  const std::optional<Grid> grid = Grid::checked(x.operand(0).dtype(), scale, zero_point);
  return grid ? grid->dequantize(x.operand(0)) : Value();
}

bool keeps_first_axis(Value view) {
  if (view.rank() == 0 || view.operand(0).rank() == 0 || view.dim(0) != view.operand(0).dim(0))
    return false;
  if (const auto* transposition = view.as<Transpose>()) return transposition->permutation[0] == 0;
  if (const auto* run = view.as<Slice>()) return run->axis != 0;
  return view.as<Window>() == nullptr || view.as<Window>()->axis != 0;
}

// `x` as a Dequantize, if it is one or a view of one, whose scales vary along the first axis at
// most.
Value dequantize_last(Value x) {
  if (!is_view(x.node().op)) return as_dequantize(x);
  const Value inner = dequantize_last(x.operand(0));
  if (!inner) return {};
  const Dim count = product(inner.operand(1).shape());
  Dequantize op = {Extents(x.rank(), 0)};
  Shape shape(x.rank(), 1);
  if (count != 1) {
    if (!keeps_first_axis(x) || inner.operand(1).dim(0) != count || count != x.dim(0)) return {};
    op.blocks[0] = 1;
    shape[0] = count;
  }
  Builder& b = x.builder();
  return b.add(op, {b.add(x.node().op, {inner.operand(0)}), reshape(inner.operand(1), shape),
                    reshape(inner.operand(2), shape)});
}

// For a pool, a lookup or a join of values that are all on one grid.
Value picked_from_bytes(Value x) {
  std::vector<Value> operands = operands_of(x);
  const auto first =
      std::ranges::find_if(operands, [](Value part) { return !uniform_value(part); });
  const Value lead = first != operands.end() ? dequantize_last(*first) : Value();
  const std::optional<Grid> grid = lead ? Grid::of(lead) : std::nullopt;
  if (!grid || grid->picked_operands(x) == 0) return {};
  for (Value& part : std::span(operands).first(grid->picked_operands(x))) {
    if (uniform_value(part) == 0) {
      part = broadcast_to(x.builder().scalar(grid->dtype, grid->zero_point), part.shape());
      continue;
    }
    part = dequantize_last(part);
    if (!part || Grid::of(part) != grid) return {};
    part = part.operand(0);
  }
  return grid->dequantize(x.builder().add(x.node().op, operands));
}

// Only the entries that are looked up get dequantized.
Value looked_up(Value table, Value indices, int64_t axis) {
  const Value q = gather(table.operand(0), indices, axis);
  Dequantize op = *table.as<Dequantize>();
  const bool varies = op.blocks[axis] != 0;
  op.blocks.insert(op.blocks.erase(op.blocks.begin() + axis), indices.rank(), varies ? 1 : 0);
  Shape shape = q.shape();
  for (int i = 0; i < q.rank(); ++i) shape[i] = op.blocks[i] == 0 ? 1 : shape[i];
  const auto of_entries = [&](Value all) {
    if (const std::optional<double> number = uniform_value(all))
      return broadcast_to(q.builder().scalar(all.dtype(), *number), shape);
    return varies ? gather(all, indices, axis) : reshape(all, shape);
  };
  return q.builder().add(op, {q, of_entries(table.operand(1)), of_entries(table.operand(2))});
}

// Of a Dequantize of i8, such as a model's input.
Value as_unsigned(Value x) {
  const std::optional<Grid> grid = Grid::of(x);
  if (!grid || grid->dtype != DType::kI8) return x;
  return grid->as_unsigned().dequantize(
      cast(cast(x.operand(0), DType::kF32) + -INT8_MIN, DType::kU8));
}

// Ahead of a depthwise convolution, scales for each channel can join those of the weights.
Value without_channel_scales(Value x, Tensor& weight_scales) {
  if (!x.is(kMultiply) || !dequantize_last(x.operand(0))) return x;
  const std::optional<Tensor> scales = constant_per_column(x.operand(1));
  if (!scales) return x;
  weight_scales = weight_scales.clone();
  const std::span<float> joined = weight_scales.mutable_elements<float>();
  std::ranges::transform(joined, scales->elements<float>(), joined.begin(), std::multiplies());
  return x.operand(0);
}

class Closer {
 public:
  Value translate(Builder& b, const Node& node, Operands operands) {
    if (const auto* conversion = node.as<Cast>())
      return as_quantize(operands[0], conversion->dtype);
    if (is_any<MatMul, Conv>(node.op)) return product(node.op, operands[0], operands[1]);
    if (const Value weights = rearranged(b, node.op, operands)) return weights;
    if (node.as<Gather>() != nullptr && QuantizedWeights::of(operands[0]))
      return looked_up(operands[0], operands[1], node.as<Gather>()->axis);
    if (is_any<Pool, Gather, Concat>(node.op)) return picked_from_bytes(b.add(node.op, operands));
    const bool scales =
        node.as<Map>() != nullptr && node.as<Map>()->op == kMultiply && uniform_value(operands[1]);
    return scales ? as_dequantize(b.add(node.op, operands)) : Value();
  }

 private:
  static Value rearranged(Builder& b, const Op& op, Operands operands) {
    std::optional<QuantizedWeights> weights;
    if (is_view(op)) weights = QuantizedWeights::of(operands[0]);
    if (weights) weights = weights->viewed(op);
    if (const auto* join = std::get_if<Concat>(&op))
      weights = QuantizedWeights::joined(operands, join->axis);
    return weights ? weights->dequantized(b) : Value();
  }

  Value product(const Op& op, Value x, Value given) {
    const auto [entry, is_new] = columns_.try_emplace(given.id());
    const std::optional<QuantizedWeights> any = QuantizedWeights::of(given);
    if (is_new && any) entry->second = any->by_columns();
    if (!entry->second) return {};
    Builder& b = x.builder();
    QuantizedWeights weights = *entry->second;
    const auto* conv = std::get_if<Conv>(&op);
    if (conv != nullptr && is_depthwise(*conv, x.shape(), given.shape()))
      x = without_channel_scales(x, weights.scales);
    const Value bytes = dequantize_last(x);
    if (bytes) x = as_unsigned(bytes);
    const Value zero_points = b.constant(weights.zero_points);
    const bool is_grouped = conv != nullptr && conv->groups > 1;
    if (!bytes || is_grouped || uniform_value(zero_points) == 0)
      return b.add(op, {x, weights.dequantized(b)});

    // What the weights' zero points add is a multiple of each row's sum: a product with ones.
    const Value one = b.scalar(DType::kI8, 1);
    const Tensor ones = strided_copy(*plain_constant(one), {given.dim(0).constant(), 1}, {{0, 0}});
    const Value sums = b.add(op, {x, Grid{DType::kI8}.dequantize(b.constant(ones))});
    const Value offsets = flattened(cast(zero_points, DType::kF32) * b.constant(weights.scales));
    weights.zero_points = Tensor(DType::kI8, {1, 1});
    return b.add(op, {x, weights.dequantized(b)}) - sums * offsets;
  }

  std::map<ValueId, std::optional<QuantizedWeights>> columns_;
};

}  // namespace

Graph close_quantization(const Graph& graph) {
  const auto is_quantized = [](const Node& node) { return is_any<Dequantize>(node.op); };
  if (std::ranges::none_of(graph.nodes, is_quantized)) return graph;
  Closer closer;
  return rebuild(graph, [&](Builder& b, const Node& node, Operands operands) {
    return closer.translate(b, node, operands);
  });
}

}  // namespace quench
