#include "quant/tables.h"

#include <cmath>

#include "base/arrays.h"
#include "base/checked.h"
#include "quant/columns.h"
#include "quant/smoothing.h"

namespace quench {
namespace {

constexpr int64_t kSampleRows = 512;
// Factors cost a multiply, and must cut the error to this.
constexpr double kLeastGain = 0.8;

std::vector<float> inverses_of(std::span<const float> factors) {
  std::vector<float> inverses;
  for (const float factor : factors) inverses.push_back(1 / factor);
  return inverses;
}

// `columns` is the table, transposed.
double error_with(const Tensor& columns, std::span<const float> factors) {
  const Tensor rounded = dequantized(quantize_columns(columns, {}, inverses_of(factors)));
  const int64_t rows = columns.shape()[1];
  double total = 0;
  for (int64_t i = 0; i < columns.size(); ++i) {
    const double error =
        double{rounded.elements<float>()[i]} * factors[i / rows] - columns.elements<float>()[i];
    total += error * error;
  }
  return total;
}

std::vector<float> choose_factors(const Tensor& table) {
  const int64_t width = table.shape()[1];
  const int64_t step = ceil_div(table.shape()[0], kSampleRows);
  const Tensor columns =
      strided_copy(table, {width, ceil_div(table.shape()[0], step)}, {{1, step * width}});
  const std::vector<float> sizes = relative_sizes(row_norms(columns), 1);
  double least_error = kLeastGain * error_with(columns, std::vector<float>(width, 1));
  std::vector<float> best;
  for (const float strength : {0.5f, 1.0f}) {
    std::vector<float> factors;
    for (const float size : sizes) factors.push_back(std::pow(size, strength));
    const double error = error_with(columns, factors);
    if (!(error < least_error)) continue;
    least_error = error;
    best = factors;
  }
  return best;
}

}  // namespace

RoundedTable round_table(const Tensor& table) {
  const std::vector<float> factors = choose_factors(table);
  const QuantizedColumns rounded =
      quantize_columns(transposed(table, {{1, 0}}), {}, inverses_of(factors));
  return {transposed(rounded.values, {{1, 0}}), rounded.scales.reshaped({rounded.scales.size(), 1}),
          factors};
}

}  // namespace quench
