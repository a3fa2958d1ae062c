#include "passes/quantized/nibble_rules.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/nibble_weights.h"

namespace quench {
namespace {

bool is_in_groups(Value x) {
  return x.as<Dequantize>() != nullptr && x.rank() == 2 &&
         std::ranges::max(x.as<Dequantize>()->blocks) > 1 &&
         plain_constant(x.operand(0)) != nullptr;
}

// Of constant i8 from -8 to 7; no value for others.
Value plus_8(Value x) {
  const Tensor* given = plain_constant(beneath_broadcast(x));
  if (given == nullptr || x.dtype() != DType::kI8) return {};
  Tensor shifted(DType::kU8, given->shape());
  const std::span<uint8_t> bytes = shifted.mutable_elements<uint8_t>();
  std::ranges::transform(given->elements<int8_t>(), bytes.begin(),
                         [](int8_t number) { return static_cast<uint8_t>(number + 8); });
  if (std::ranges::any_of(bytes, [](uint8_t byte) { return byte >= 16; })) return {};
  return broadcast_to(x.builder().constant(shifted), x.shape());
}

Value beneath_reshape(Value x) { return x.as<Reshape>() != nullptr ? x.operand(0) : x; }

// What `x` is the rounded_by_blocks() of, in any shape.
Value before_rounding(Value x) {
  const Value blocks = beneath_reshape(x);
  if (blocks.as<Dequantize>() == nullptr || blocks.operand(0).as<Quantize>() == nullptr ||
      blocks.rank() < 2 || blocks.dim(-1) != GroupedMatMul::kBlock ||
      !exact_div(x.dim(-1), GroupedMatMul::kBlock))
    return {};
  const Value exact = blocks.operand(0).operand(0);
  return rounded_by_rows(exact, DType::kU8) == blocks ? reshape(exact, x.shape()) : Value();
}

Rewrite as_grouped_product(const Match& m, bool in_bytes) {
  if (m.root.as<MatMul>() == nullptr || !is_nibble_weights(m.root.operand(1))) return {};
  const Value weights = m.root.operand(1);
  Value x = m.root.operand(0);
  if (in_bytes || !is_half(x.dtype())) x = cast(x, DType::kF32);
  const Value exact = in_bytes ? before_rounding(x) : Value();
  Value scales = weights.operand(1);
  if (scales.as<Cast>() != nullptr && scales.operand(0).dtype() == DType::kF16)
    scales = scales.operand(0);
  return x.builder().add(
      GroupedMatMul{weights.as<Dequantize>()->blocks[0], static_cast<bool>(exact)},
      {exact ? exact : x, weights.operand(0), scales, weights.operand(2)});
}

}  // namespace

Rewrite normalize_groups(const Match& m) {
  Builder& b = m.root.builder();
  if (m.root.as<Transpose>() != nullptr && is_in_groups(m.root.operand(0))) {
    const Value x = m.root.operand(0);
    const Extents& blocks = x.as<Dequantize>()->blocks;
    return b.add(
        Dequantize{{blocks[1], blocks[0]}},
        {swap_last_axes(x.operand(0)), swap_last_axes(x.operand(1)), swap_last_axes(x.operand(2))});
  }
  if (!is_in_groups(m.root)) return {};
  const Value zero_points = plus_8(m.root.operand(2));
  const Value values = zero_points ? plus_8(m.root.operand(0)) : Value();
  return values ? b.add(m.root.node().op, {values, m.root.operand(1), zero_points}) : Value();
}

Rewrite multiply_nibbles(const Match& m) { return as_grouped_product(m, false); }
Rewrite multiply_nibbles_in_bytes(const Match& m) { return as_grouped_product(m, true); }

}  // namespace quench
