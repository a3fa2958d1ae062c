#include "quant/columns.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/chain_bounds.h"
#include "ir/ops.h"

namespace quench {
namespace {

// Rows of the matrix, each with its gain.
class GainedRows {
 public:
  GainedRows(const Tensor& matrix, std::span<const float> gains)
      : depth(matrix.shape()[0]),
        columns(matrix.shape()[1]),
        data_(matrix.elements<float>().data()),
        gains_(gains) {}

  const float* row(int64_t k) const { return data_ + k * columns; }
  float gain(int64_t k) const { return gains_.empty() ? 1 : gains_[k]; }

  const int64_t depth;
  const int64_t columns;

 private:
  const float* data_;
  std::span<const float> gains_;
};

void fit_range(const GainedRows& rows, std::span<float> scales) {
  for (int64_t k = 0; k < rows.depth; ++k) {
    const float* row = rows.row(k);
    const float factor = rows.gain(k) / 127;
    for (int64_t j = 0; j < rows.columns; ++j)
      scales[j] = std::max(scales[j], std::abs(row[j] * factor));
  }
}

// Rounding two values moves their sum by at most 1.
void fit_pairs(const GainedRows& rows, std::span<float> scales) {
  for (int64_t k = 0; k + 1 < rows.depth; k += 2) {
    const float* first = rows.row(k);
    const float* second = rows.row(k + 1);
    const float first_factor = rows.gain(k) / (kChainPairLimit - 1);
    const float second_factor = rows.gain(k + 1) / (kChainPairLimit - 1);
    for (int64_t j = 0; j < rows.columns; ++j) {
      scales[j] =
          std::max(scales[j], std::abs(first[j] * first_factor + second[j] * second_factor));
    }
  }
}

// In units of the scales so far, no square overflows.
void fit_norms(const GainedRows& rows, std::span<float> scales) {
  std::vector<float> inverses(scales.size());
  std::ranges::transform(scales, inverses.begin(), [](float scale) { return 1 / scale; });
  std::vector<float> largest(scales.size());
  std::vector<float> squares(2 * scales.size());
  for (int64_t first = 0; first < rows.depth; first += kChainSpan) {
    std::ranges::fill(squares, 0.0f);
    for (int64_t k = first; k < std::min(rows.depth, first + kChainSpan); ++k) {
      const float* row = rows.row(k);
      const float gain = rows.gain(k);
      float* block = squares.data() + chain_block_of(k) % 2 * rows.columns;
      for (int64_t j = 0; j < rows.columns; ++j) {
        const float value = row[j] * gain * inverses[j];
        block[j] += value * value;
      }
    }
    for (int64_t j = 0; j < rows.columns; ++j)
      largest[j] = std::max({largest[j], squares[j], squares[j + rows.columns]});
  }
  for (int64_t j = 0; j < rows.columns; ++j) {
    scales[j] *= std::max(1.0f, std::sqrt(largest[j]) / (kChainNormLimit - kChainRoundingRoom));
  }
}

}  // namespace

QuantizedColumns quantize_columns(const Tensor& matrix, const ColumnBounds& bounds,
                                  std::span<const float> gains) {
  const GainedRows rows(matrix, gains);
  QuantizedColumns result = {Tensor(DType::kI8, matrix.shape()),
                             Tensor(DType::kF32, {1, rows.columns})};
  const std::span<float> scales = result.scales.mutable_elements<float>();
  std::ranges::fill(scales, RowScale::kSmallest);
  fit_range(rows, scales);
  if (bounds.pairs) fit_pairs(rows, scales);
  if (bounds.norms) fit_norms(rows, scales);

  const int64_t columns = rows.columns;
  for (int64_t k = 0; k < rows.depth; ++k) {
    const float* row = rows.row(k);
    const float gain = rows.gain(k);
    int8_t* out = result.values.mutable_elements<int8_t>().data() + k * columns;
    // Adding 1.5 x 2^23 rounds to the nearest integer and leaves it in the low bits.
    for (int64_t j = 0; j < columns; ++j)
      out[j] = static_cast<int8_t>(std::bit_cast<uint32_t>(row[j] * gain / scales[j] + 0x1.8p23f));
  }
  return result;
}

bool all_finite(std::span<const float> values) {
  uint32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7fffffffU);
  return largest < 0x7f800000U;
}

}  // namespace quench
