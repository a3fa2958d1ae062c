#include "quant/columns.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arrays.h"
#include "ir/chain_bounds.h"
#include "ir/ops.h"
#include "quant/groups.h"

namespace quench {
namespace {

// ResNet-50 gains 5% and loses 0.2 dB. At 105 it would gain 7% and lose 0.7 dB.
constexpr float kSmallNorm = 136;

// Rows of the matrix, each with its gain.
struct GainedRows {
  const float* data;
  std::span<const float> gains;
  int64_t depth;
  int64_t columns;

  const float* row(int64_t k) const { return data + k * columns; }
  float gain(int64_t k) const { return gains.empty() ? 1 : gains[k]; }
  // At most `count` of them.
  GainedRows from(int64_t first, int64_t count) const {
    return {row(first), gains.empty() ? gains : gains.subspan(first),
            std::min(count, depth - first), columns};
  }
};

void fit_range(const GainedRows& rows, float limit, std::span<float> scales) {
  for (int64_t k = 0; k < rows.depth; ++k) {
    const float* row = rows.row(k);
    const float factor = rows.gain(k) / limit;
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
void fit_norms(const GainedRows& rows, float limit, std::span<float> scales) {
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
    scales[j] *= std::max(1.0f, std::sqrt(largest[j]) / limit);
  }
}

template <class T, class Round>
void round_rows(const GainedRows& rows, QuantizedColumns& result, const Round& round) {
  const float* scales = result.scales.elements<float>().data();
  const int64_t columns = rows.columns;
  for (int64_t k = 0; k < rows.depth; ++k) {
    const float* row = rows.row(k);
    const float gain = rows.gain(k);
    T* out = result.values.mutable_elements<T>().data() + k * columns;
    for (int64_t j = 0; j < columns; ++j) out[j] = round(row[j] * gain / scales[j]);
  }
}

}  // namespace

QuantizedColumns quantize_columns(const Tensor& matrix, const ColumnFormat& format,
                                  std::span<const float> gains) {
  if (format.group > 0) return quantize_groups(matrix, format.group, gains);
  const GainedRows rows = {matrix.elements<float>().data(), gains, matrix.shape()[0],
                           matrix.shape()[1]};
  QuantizedColumns result = {Tensor(format.dtype, matrix.shape()),
                             Tensor(DType::kF32, {1, rows.columns})};
  const std::span<float> scales = result.scales.mutable_elements<float>();
  std::ranges::fill(scales, RowScale::kSmallest);
  if (format.dtype == DType::kE4M3) {
    fit_range(rows, Float8::kLargest, scales);
    round_rows<Float8>(rows, result, [](float value) { return Float8(value); });
    return result;
  }

  fit_range(rows, 127, scales);
  const int64_t run = format.run > 0 ? format.run : rows.depth;
  for (int64_t first = 0; first < rows.depth; first += run) {
    if (format.pairs) fit_pairs(rows.from(first, run), scales);
    if (format.norms)
      fit_norms(rows.from(first, run), kChainNormLimit - kChainRoundingRoom, scales);
    if (format.small_norms) fit_norms(rows.from(first, run), kSmallNorm, scales);
  }
  // Adding 1.5 x 2^23 rounds to the nearest integer and leaves it in the low bits.
  round_rows<int8_t>(rows, result, [](float value) {
    return static_cast<int8_t>(std::bit_cast<uint32_t>(value + 0x1.8p23f));
  });
  return result;
}

Tensor dequantized(const QuantizedColumns& columns) {
  Tensor result = cast(columns.values, DType::kF32);
  const int64_t width = result.shape()[1];
  const float zero = columns.group > 0 ? kNibbleZero : 0;
  for (int64_t k = 0; k < result.shape()[0]; ++k) {
    const float* scales = columns.scales.elements<float>().data() +
                          (columns.group > 0 ? k / columns.group : 0) * width;
    float* row = result.mutable_elements<float>().data() + k * width;
    for (int64_t j = 0; j < width; ++j) row[j] = (row[j] - zero) * scales[j];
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
