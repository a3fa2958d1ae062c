#include "passes/quantized/grid.h"

#include <cmath>

#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

template <class Kind>
Value scaled(Value x, const Grid& grid) {
  Builder& b = x.builder();
  const Shape ones(x.rank(), 1);
  return b.add(Kind{Extents(x.rank(), 0)}, {x, reshape(b.scalar(DType::kF32, grid.scale), ones),
                                            reshape(b.scalar(grid.dtype, grid.zero_point), ones)});
}

}  // namespace

std::optional<Grid> Grid::checked(DType dtype, std::optional<double> scale,
                                  std::optional<double> zero_point) {
  if (size_of(dtype) != 1 || dtype == DType::kBool || !scale || !zero_point || *scale < 0 ||
      !std::isnormal(static_cast<float>(*scale))) {
    return std::nullopt;
  }
  const double lowest = dtype == DType::kI8 ? INT8_MIN : 0;
  const double highest = dtype == DType::kE4M3 ? 0 : lowest + UINT8_MAX;
  if (*zero_point != std::round(*zero_point) || *zero_point < lowest || *zero_point > highest)
    return std::nullopt;
  return Grid{dtype, *scale, *zero_point};
}

std::optional<Grid> Grid::of(Value value) {
  if (!is_any<Quantize, Dequantize>(value.node().op) || value.operand(1).dtype() != DType::kF32)
    return std::nullopt;
  return checked(value.operand(2).dtype(), uniform_value(value.operand(1)),
                 uniform_value(value.operand(2)));
}

Grid Grid::as_unsigned() const {
  return dtype == DType::kI8 ? Grid{DType::kU8, scale, zero_point - INT8_MIN} : *this;
}

Value Grid::quantize(Value x) const { return scaled<Quantize>(x, *this); }

Value Grid::dequantize(Value q) const { return scaled<Dequantize>(q, *this); }

size_t Grid::picked_operands(Value value) const {
  if (const auto* pool = value.as<Pool>())
    return pool->op == ScalarOp::kMax && dtype != DType::kE4M3 ? 1 : 0;
  if (value.as<Concat>() != nullptr) return value.node().inputs.size();
  return is_view(value.node().op) || value.as<Gather>() != nullptr ? 1 : 0;
}

std::vector<Value> operands_of(Value value) {
  std::vector<Value> operands;
  for (const ValueId input : value.node().inputs) operands.emplace_back(value.builder(), input);
  return operands;
}

}  // namespace quench
