#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/decompose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "ir/row_scale_formula.h"
#include "passes/quantized/grid.h"
#include "passes/quantized/imported_quantization.h"

namespace quench {
namespace {

using Operands = std::span<const Value>;

class Roundings {
 public:
  // Dequantize moves up through what only picks elements, until it meets its Quantize.
  Value dequantized(Value q, const Grid& grid) {
    Value& known = dequantized_[key_of(q, grid)];
    if (!known) known = dequantized_anew(q, grid);
    return known;
  }

 private:
  using Key = std::tuple<ValueId, double, double>;

  static Key key_of(Value value, const Grid& grid) {
    return {value.id(), grid.scale, grid.dtype == DType::kE4M3 ? INFINITY : grid.zero_point};
  }

  Value dequantized_anew(Value q, const Grid& grid) {
    Builder& b = q.builder();
    // Such as what pads bytes.
    if (const auto number = uniform_value(q); number && product(beneath_views(q).shape()) == 1)
      return broadcast_to(b.scalar(DType::kF32, (*number - grid.zero_point) * grid.scale),
                          q.shape());
    if (const std::optional<Grid> own = q.as<Quantize>() != nullptr ? Grid::of(q) : std::nullopt) {
      if (*own == grid && is_on(q.operand(0), grid.as_unsigned())) return q.operand(0);
      return grid.as_unsigned().dequantize(own->as_unsigned().quantize(q.operand(0)));
    }
    const size_t picked = grid.picked_operands(q);
    if (picked == 0) return grid.dequantize(q);
    std::vector<Value> operands = operands_of(q);
    for (size_t i = 0; i < picked; ++i) operands[i] = dequantized(operands[i], grid);
    b.set_sources(q.node().sources);
    return b.add(q.node().op, operands);
  }

  // Whether rounding to the grid would leave `x` as it is.
  bool is_on(Value x, const Grid& grid) {
    if (const auto known = is_on_.find(key_of(x, grid)); known != is_on_.end())
      return known->second;
    if (uniform_value(x) == 0) return true;
    if (const std::optional<Grid> own = Grid::of(x)) return own->as_unsigned() == grid;
    std::vector<Value> picked = operands_of(x);
    picked.resize(grid.picked_operands(x));
    const bool all = std::ranges::all_of(picked, [&](Value part) { return is_on(part, grid); });
    return is_on_[key_of(x, grid)] = all && !picked.empty();
  }

  std::map<Key, Value> dequantized_;
  std::map<Key, bool> is_on_;
};

// For the scales of rounded_by_row_ranges() in a model that quench exported.
Value row_range_scale(Value given) {
  using enum ScalarOp;
  for (int side = 0; side < 2 && given.is(kMax); ++side) {
    const Value ratio = given.operand(side);
    if (!ratio.is(kDivide) || ratio.operand(0).as<Reduce>() == nullptr) continue;
    const Value sizes = ratio.operand(0).operand(0);
    if (!sizes.is(kAbs) || sizes.rank() != 2 || sizes.dtype() != DType::kF32) continue;
    const RowScale op = {.limit = UINT8_MAX};
    if (row_scale_formula(op, sizes.operand(0)) == given)
      return given.builder().add(op, {sizes.operand(0)});
  }
  return {};
}

// For a Dequantize in a model that quench exported.
Value dequantized_by_rows(Operands operands) {
  const Value q = operands[0];
  const Value given = operands[1];
  if (q.as<Quantize>() == nullptr || q.rank() != 2 || q.operand(1) != given ||
      given.type() != Type{DType::kF32, {q.dim(0), 1}} || given.as<Map>() == nullptr) {
    return {};
  }
  Builder& b = q.builder();
  for (const bool chain_bounded : {false, true}) {
    const RowScale op = {chain_bounded, q.dtype() == DType::kE4M3 ? Float8::kLargest : INT8_MAX};
    if (row_scale_formula(op, q.operand(0)) != given) continue;
    const Value scale = b.add(op, {q.operand(0)});
    const Value bytes = b.add(Quantize{{1, 0}}, {q.operand(0), scale, q.operand(2)});
    return b.add(Dequantize{{1, 0}}, {bytes, scale, operands[2]});
  }
  return {};
}

// For each value, whether a product, a convolution or a lookup reads its elements as they are.
std::vector<bool> find_factors(const Graph& graph) {
  std::vector<bool> is_factor(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes_on =
        is_factor[node->output] && (is_view(node->op) || is_any<Concat>(node->op));
    if (!passes_on && !is_any<MatMul, Conv, Gather>(node->op)) continue;
    for (const ValueId input : node->inputs) is_factor[input] = true;
  }
  return is_factor;
}

bool stays_whole(const Op& op, Operands operands, bool is_factor) {
  // Biases, gains and the like are floats from here on.
  constexpr int64_t kMostExpanded = 1 << 16;
  const Tensor* constant = plain_constant(operands[0]);
  if (constant != nullptr && is_any<Dequantize>(op))
    return size_of(constant->dtype()) < sizeof(float) &&
           (is_factor || constant->size() > kMostExpanded);
  const bool is_by_row_ranges = operands[2].dtype() == DType::kU8 && operands[0].rank() == 2 &&
                                operands[2].shape() == Shape{operands[0].dim(0), 1};
  return plain_constant(beneath_views(operands[1])) == nullptr &&
         (uniform_value(operands[2]) || is_by_row_ranges);
}

}  // namespace

Graph open_quantization(const Graph& graph) {
  const auto is_scaled = [](const Node& node) { return is_any<Quantize, Dequantize>(node.op); };
  if (std::ranges::none_of(graph.nodes, is_scaled)) return graph;
  Roundings roundings;
  const Graph paired = rebuild(graph, [&](Builder& b, const Node& node, Operands operands) {
    if (node.as<Map>() != nullptr && node.as<Map>()->op == ScalarOp::kMax)
      return row_range_scale(b.add(node.op, operands));
    if (node.as<Dequantize>() == nullptr) return Value();
    if (const Value by_rows = dequantized_by_rows(operands)) return by_rows;
    const std::optional<Grid> grid = Grid::of(b.add(node.op, operands));
    return grid ? roundings.dequantized(operands[0], *grid) : Value();
  });
  const std::vector<bool> is_factor = find_factors(paired);
  return rebuild(paired, [&](Builder& /*b*/, const Node& node, Operands operands) {
    const bool opens = is_scaled(node) && !stays_whole(node.op, operands, is_factor[node.output]);
    return opens ? decompose(node.op, operands) : Value();
  });
}

}  // namespace quench
