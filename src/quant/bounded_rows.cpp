#include "quant/bounded_rows.h"

#include <algorithm>
#include <cmath>

#include "ir/compose.h"
#include "ir/match.h"
#include "passes/rules.h"
#include "quant/columns.h"

namespace quench {
namespace {

using enum ScalarOp;

// Rounding to E4M3 lengthens a vector by a sixteenth at most.
constexpr double kRoundingRoom = 1.07;
// Of the longest column to the median. Beyond it, one element tends to dwarf its row, and a scale
// that is taken from that element spares it the rounding.
constexpr double kWidestSpread = 4;

// t, if `x` is a function of it that is no larger: GELU, ReLU or t * sigmoid(..).
Value beneath_activation(Value x) {
  if (x.as<Gelu>() != nullptr) return x.operand(0);
  for (const auto& [t, other] : either_order(x, kMax)) {
    if (uniform_value(other) == 0) return t;
  }
  for (const auto& [t, other] : either_order(x, kMultiply)) {
    if (other.is(kSigmoid)) return t;
  }
  return {};
}

// If `x` is that op of a value and a constant for each column, it becomes that value. Gives the
// constant.
std::optional<Tensor> peel(Value& x, ScalarOp op) {
  for (const auto& [inner, other] : either_order(x, op)) {
    if (std::optional<Tensor> constant = constant_per_column(other)) {
      x = inner;
      return constant;
    }
  }
  return std::nullopt;
}

// Of Dequantize(weights) with a scale for each column.
std::vector<double> column_lengths(Value weights) {
  const Tensor matrix = dequantized(
      {weights.operand(0).as<Const>()->plain(), weights.operand(1).as<Const>()->plain()});
  std::vector<double> squares(matrix.shape()[1]);
  const float* weight = matrix.elements<float>().data();
  for (int64_t k = 0; k < matrix.shape()[0]; ++k, weight += squares.size()) {
    for (size_t j = 0; j < squares.size(); ++j) squares[j] += double{weight[j]} * weight[j];
  }
  for (double& square : squares) square = std::sqrt(square);
  return squares;
}

bool has_fp8_operands_by_rows(Value product) {
  if (product.as<MatMul>() == nullptr) return false;
  const Value rows = product.operand(0);
  const Value weights = product.operand(1);
  return rows.as<Dequantize>() != nullptr && rows.operand(0).dtype() == DType::kE4M3 &&
         rows.operand(0).as<Quantize>() != nullptr && rows.operand(1).as<RowScale>() != nullptr &&
         weights.as<Dequantize>() != nullptr && weights.rank() == 2 &&
         weights.operand(0).as<Const>() != nullptr && weights.operand(1).as<Const>() != nullptr &&
         weights.operand(1).shape() == Shape{1, weights.dim(1)};
}

}  // namespace

Value row_bounds(Value x) {
  const std::optional<Tensor> factors = peel(x, kMultiply);
  Value sums = beneath_activation(x);
  if (!sums) return {};
  std::vector<Tensor> biases;
  while (const std::optional<Tensor> bias = peel(sums, kAdd)) biases.push_back(*bias);
  if (!has_fp8_operands_by_rows(sums) || sums.dim(-1) == 0) return {};

  std::vector<double> lengths = column_lengths(sums.operand(1));
  double largest_bias = 0;
  for (size_t j = 0; j < lengths.size(); ++j) {
    const double factor = factors ? std::abs(factors->elements<float>()[j]) : 1;
    double bias = 0;
    for (const Tensor& term : biases) bias += term.elements<float>()[j];
    largest_bias = std::max(largest_bias, factor * std::abs(bias));
    lengths[j] *= factor;
  }
  std::ranges::sort(lengths);
  const double median = lengths[lengths.size() / 2];
  // A norm's result has a length of about the root of its depth.
  const double typical = median * std::sqrt(static_cast<double>(sums.operand(1).dim(0).constant()));
  if (!(lengths.back() <= kWidestSpread * median && largest_bias <= kWidestSpread * typical))
    return {};

  // Over its scale, no square of a row overflows.
  const Value scales = sums.operand(0).operand(1);
  const Value steps = sums.operand(0).operand(0).operand(0) / scales;
  const Value length = map(kSqrt, row_reduce(kAdd, steps * steps)) * scales;
  return length * (kRoundingRoom * lengths.back()) + largest_bias;
}

}  // namespace quench
