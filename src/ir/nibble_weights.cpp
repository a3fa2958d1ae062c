#include "ir/nibble_weights.h"

#include <algorithm>

#include "base/checked.h"
#include "ir/match.h"

namespace quench {
namespace {

constexpr int64_t kPanelColumns = 16;

bool holds_nibbles(Value value) {
  const auto* constant = value.as<Const>();
  if (constant == nullptr || value.dtype() != DType::kU8 || constant->stored.size() == 0)
    return false;
  return has_nibbles(constant->layout) ||
         std::ranges::max(constant->stored.elements<uint8_t>()) < 16;
}

}  // namespace

bool is_nibble_weights(Value value) {
  const auto* op = value.as<Dequantize>();
  if (op == nullptr || value.dtype() != DType::kF32 || value.rank() != 2 || op->blocks[1] != 1 ||
      op->blocks[0] == 0 || op->blocks[0] % GroupedMatMul::kBlock != 0)
    return false;
  const Value scales = value.operand(1);
  return (scales.as<Cast>() != nullptr ? scales.operand(0) : scales).as<Const>() != nullptr &&
         holds_nibbles(value.operand(0)) && holds_nibbles(beneath_broadcast(value.operand(2)));
}

Layout nibble_panels(const Extents& shape) {
  return {{1, ceil_div(shape[1], kPanelColumns)},
          {0, round_up(shape[0], GroupedMatMul::kBlock) / 8},
          {1, kPanelColumns},
          {0, 4},
          {0, 2, true}};
}

Layout group_panels(const Extents& shape) {
  return {{1, ceil_div(shape[1], kPanelColumns)}, {0, shape[0]}, {1, kPanelColumns}};
}

}  // namespace quench
