#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "passes/quantized/quantization_rules.h"

namespace quench {
namespace {

// One scale and one zero point for a whole tensor.
struct Encoding {
  Value scale;
  Value zero_point;

  template <class Kind>
  static std::optional<Encoding> of(Value value) {
    if (value.as<Kind>() == nullptr || product(value.operand(1).shape()) != 1) return std::nullopt;
    return Encoding{reshape(value.operand(1), {}), reshape(value.operand(2), {})};
  }

  template <class Kind>
  Value apply(Value x) const {
    const Shape ones(x.rank(), 1);
    return x.builder().add(Kind{Extents(x.rank(), 0)},
                           {x, reshape(scale, ones), reshape(zero_point, ones)});
  }

  // Whether it keeps the order of values, and tells all of them apart.
  bool is_increasing() const {
    const double step = uniform_value(scale).value_or(0);
    return step > 1e-30 && step < 1e30 && size_of(zero_point.dtype()) == 1;
  }

  bool operator==(const Encoding& other) const {
    const auto same = [](Value a, Value b) {
      return a == b ||
             (a.dtype() == b.dtype() && uniform_value(a) && uniform_value(a) == uniform_value(b));
    };
    return same(scale, other.scale) && same(zero_point, other.zero_point);
  }
};

std::vector<Value> operands_of(Value value) {
  std::vector<Value> operands;
  for (size_t i = 0; i < value.node().inputs.size(); ++i) operands.push_back(value.operand(i));
  return operands;
}

// Scales along an axis are transposed with it.
Value transposed_first(const Transpose& op, Value x) {
  Extents blocks;
  for (const int64_t axis : op.permutation) blocks.push_back(x.as<Dequantize>()->blocks[axis]);
  std::vector<Value> operands = operands_of(x);
  for (Value& operand : operands) operand = transpose(operand, op.permutation);
  return x.builder().add(Dequantize{blocks}, operands);
}

// Only the rows that are read are dequantized, each with its own scale if it has one.
Value gathered_first(const Gather& op, Value table, Value indices) {
  Extents blocks = table.as<Dequantize>()->blocks;
  const int64_t block = blocks[op.axis];
  if (block > 1) return {};
  blocks.insert(blocks.erase(blocks.begin() + op.axis), indices.rank(), block);
  std::vector<Value> operands = operands_of(table);
  for (Value& operand : operands) {
    Shape ones = operand.shape();
    ones.insert(ones.erase(ones.begin() + op.axis), indices.rank(), 1);
    const bool is_shared = block == 0 && &operand != operands.data();
    operand = is_shared ? reshape(operand, ones) : gather(operand, indices, op.axis);
  }
  return table.builder().add(Dequantize{blocks}, operands);
}

// In the step that computes `x`, quantizing costs next to nothing.
Value quantized(const Match& m, Value x, const Encoding& encoding) {
  if (Encoding::of<Dequantize>(x) == encoding && encoding.is_increasing()) return x.operand(0);
  const Op& op = x.node().op;
  // A strided convolution reads a subsample of what others read whole.
  const bool subsamples = is_any<Slice>(op) && x.as<Slice>()->step != 1;
  // Beneath the Reshape of a channel shuffle, rows are too short for vectors.
  const bool renumbers =
      is_any<Reshape>(op) && x.operand(0).rank() > 0 && !provably_at_most(x.operand(0).dim(-1), 2);
  const bool moves =
      renumbers || subsamples || is_any<Transpose>(op) || (is_any<Concat>(op) && m.has_one_user(x));
  if (!moves) return encoding.apply<Quantize>(x);
  std::vector<Value> operands = operands_of(x);
  for (Value& operand : operands) operand = quantized(m, operand, encoding);
  return x.builder().add(op, operands);
}

}  // namespace

Rewrite dequantize_later(const Match& m) {
  const Op& op = m.root.node().op;
  const bool is_max_pool = is_any<Pool>(op) && m.root.as<Pool>()->op == ScalarOp::kMax;
  if (!is_view(op) && !is_any<Concat, Gather>(op) && !is_max_pool) return {};
  const Value x = m.root.operand(0);
  if (x.as<Dequantize>() == nullptr || is_any<Broadcast>(op)) return {};
  if (const auto* order = m.root.as<Transpose>()) return transposed_first(*order, x);
  if (const auto* lookup = m.root.as<Gather>())
    return gathered_first(*lookup, x, m.root.operand(1));

  const std::optional<Encoding> encoding = Encoding::of<Dequantize>(x);
  if (!encoding) return {};
  if (is_max_pool && (!encoding->is_increasing() || is_float(x.operand(0).dtype()))) return {};
  std::vector<Value> operands = operands_of(m.root);
  for (Value& operand : operands) {
    if (Encoding::of<Dequantize>(operand) != encoding) return {};
    operand = operand.operand(0);
  }
  return encoding->apply<Dequantize>(x.builder().add(op, operands));
}

Rewrite quantize_sooner(const Match& m) {
  const std::optional<Encoding> encoding = Encoding::of<Quantize>(m.root);
  // A scale that is computed in the run may need all of the operand first.
  if (!encoding || !uniform_value(encoding->scale) || !uniform_value(encoding->zero_point))
    return {};
  return quantized(m, m.root.operand(0), *encoding);
}

}  // namespace quench
