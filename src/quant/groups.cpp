#include "quant/groups.h"

#include <array>
#include <cmath>

#include "base/checked.h"
#include "base/narrow_floats.h"

namespace quench {
namespace {

// Columns that are fitted together, in vectors.
constexpr int64_t kWidth = 32;
using Lanes = std::array<float, kWidth>;

// The levels at which the largest weight is tried. Beyond 8, it is clipped.
constexpr float kLevels[] = {-8.0f, -7.0f, -7.5f, -8.5f, -9.0f, -9.5f, 7.0f};

// Each rounding is judged at its own least-squares scale.
Lanes best_scales(std::span<const Lanes> rows) {
  Lanes extremes = {};
  for (const Lanes& row : rows) {
    for (int64_t j = 0; j < kWidth; ++j)
      extremes[j] = std::abs(row[j]) > std::abs(extremes[j]) ? row[j] : extremes[j];
  }
  // In units of the extreme, no square overflows.
  Lanes inverses;
  for (int64_t j = 0; j < kWidth; ++j)
    inverses[j] = std::abs(extremes[j]) > 1e-35f ? 1 / extremes[j] : 0;
  Lanes scales = {};
  Lanes explained = {};
  for (const float level : kLevels) {
    Lanes products = {};
    Lanes squares = {};
    for (const Lanes& row : rows) {
      for (int64_t j = 0; j < kWidth; ++j) {
        const float weight = row[j] * inverses[j];
        const float steps = nearest_nibble(weight * level);
        products[j] += steps * weight;
        squares[j] += steps * steps;
      }
    }
    for (int64_t j = 0; j < kWidth; ++j) {
      const float scale = products[j] / std::max(squares[j], 1.0f);
      if (!(scale * products[j] > explained[j])) continue;
      explained[j] = scale * products[j];
      scales[j] = scale * extremes[j];
    }
  }
  return scales;
}

// Scales become values of f16, so that files can hold them so, unless the matrix is too small or
// too large for that. A group of zeros gets the smallest scale.
void round_scales(std::span<float> scales) {
  float largest = 0;
  for (const float scale : scales) largest = std::max(largest, std::abs(scale));
  const bool fits = largest == 0 || (largest > 0x1p-14f && largest < 0x1p15f);
  for (float& scale : scales) {
    if (fits) scale = static_cast<float>(Float16(scale));
    if (scale == 0) scale = fits ? 0x1p-24f : 1e-35f;
  }
}

}  // namespace

QuantizedColumns quantize_groups(const Tensor& matrix, int64_t group,
                                 std::span<const float> gains) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  QuantizedColumns result = {Tensor(DType::kU8, matrix.shape()),
                             Tensor(DType::kF32, {ceil_div(depth, group), columns}), group};
  const float* weights = matrix.elements<float>().data();
  const std::span<float> scales = result.scales.mutable_elements<float>();
  const auto gain = [&](int64_t k) { return gains.empty() ? 1 : gains[k]; };
  std::vector<Lanes> rows;
  for (int64_t first = 0; first < depth; first += group) {
    for (int64_t column = 0; column < columns; column += kWidth) {
      const int64_t width = std::min(kWidth, columns - column);
      rows.assign(std::min(group, depth - first), {});
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        const float factor = gain(first + i);
        const float* row = weights + (first + i) * columns + column;
        for (int64_t j = 0; j < width; ++j) rows[i][j] = row[j] * factor;
      }
      std::copy_n(best_scales(rows).begin(), width, &scales[first / group * columns + column]);
    }
  }
  round_scales(scales);
  for (int64_t k = 0; k < depth; ++k) {
    const float factor = gain(k);
    const float* row = weights + k * columns;
    const float* divisors = &scales[k / group * columns];
    uint8_t* out = result.values.mutable_elements<uint8_t>().data() + k * columns;
    for (int64_t j = 0; j < columns; ++j)
      out[j] = static_cast<uint8_t>(nearest_nibble(row[j] * factor / divisors[j]) + kNibbleZero);
  }
  return result;
}

}  // namespace quench
