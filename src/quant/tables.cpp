#include "quant/tables.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/ops.h"
#include "quant/repairs/smoothing.h"

namespace quench {
namespace {

constexpr int64_t kSampleRows = 512;
// Factors cost a multiply, and must cut the error to this.
constexpr double kLeastGain = 0.8;

// Adding 1.5 x 2^23 rounds to the nearest integer.
int nearest(float value) {
  constexpr float kShift = 0x1.8p23f;
  return std::bit_cast<int32_t>(value + kShift) - std::bit_cast<int32_t>(kShift);
}

RoundedTable round_rows(const Tensor& table, std::vector<float> factors) {
  const int64_t rows = table.shape()[0];
  const auto width = static_cast<size_t>(table.shape()[1]);
  RoundedTable result = {Tensor(DType::kI8, table.shape()), Tensor(DType::kF32, {rows, 1}),
                         Tensor(DType::kI8, {rows, 1}), std::move(factors)};
  std::vector<float> row(width);
  for (int64_t i = 0; i < rows; ++i) {
    std::ranges::copy(table.elements<float>().subspan(i * width, width), row.begin());
    for (size_t j = 0; j < result.factors.size(); ++j) row[j] /= result.factors[j];
    const float low = std::min(std::ranges::min(row), 0.0f);
    const float high = std::max(std::ranges::max(row), 0.0f);
    const float scale = std::max<float>(high / 255 - low / 255, RowScale::kSmallest);
    const int zero_point = INT8_MIN - nearest(low / scale);
    result.scales.mutable_elements<float>()[i] = scale;
    result.zero_points.mutable_elements<int8_t>()[i] = static_cast<int8_t>(zero_point);
    int8_t* out = result.values.mutable_elements<int8_t>().data() + i * width;
    for (size_t j = 0; j < width; ++j)
      out[j] = static_cast<int8_t>(std::min(nearest(row[j] / scale) + zero_point, INT8_MAX));
  }
  return result;
}

double error_with(const Tensor& table, const std::vector<float>& factors) {
  const RoundedTable rounded = round_rows(table, factors);
  const int64_t width = table.shape()[1];
  double total = 0;
  for (int64_t i = 0; i < table.size(); ++i) {
    const int steps =
        rounded.values.elements<int8_t>()[i] - rounded.zero_points.elements<int8_t>()[i / width];
    const double error =
        steps * double{rounded.scales.elements<float>()[i / width]} * factors[i % width] -
        table.elements<float>()[i];
    total += error * error;
  }
  return total;
}

std::vector<float> choose_factors(const Tensor& table) {
  const int64_t width = table.shape()[1];
  const int64_t step = ceil_div(table.shape()[0], kSampleRows);
  const Tensor rows =
      strided_copy(table, {ceil_div(table.shape()[0], step), width}, {{step * width, 1}});
  const std::vector<float> sizes = relative_sizes(row_norms(transposed(rows, {{1, 0}})), 1);
  double least_error = kLeastGain * error_with(rows, std::vector<float>(width, 1));
  std::vector<float> best;
  for (const float strength : {0.5f, 1.0f}) {
    std::vector<float> factors;
    for (const float size : sizes) factors.push_back(std::pow(size, strength));
    const double error = error_with(rows, factors);
    if (!(error < least_error)) continue;
    least_error = error;
    best = factors;
  }
  return best;
}

}  // namespace

RoundedTable round_table(const Tensor& table) { return round_rows(table, choose_factors(table)); }

}  // namespace quench
