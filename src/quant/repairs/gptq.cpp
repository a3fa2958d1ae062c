#include "quant/repairs/gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "base/narrow_floats.h"
#include "ir/chain_bounds.h"

namespace quench {
namespace {

// Of the median input's energy, which every input counts as having on top of its own. One that was
// nearly silent would otherwise take on large corrections, and may not be silent later.
constexpr float kEnergyFloor = 0.01f;

// Rounds to i8. Each row starts at values that keep the bounds, and moves only as far as the other
// rows leave room, so the bounds hold throughout. Floats hold these sums exactly.
class BoundedBytes {
 public:
  BoundedBytes(Tensor& values, const ColumnFormat& format)
      : values_(values),
        format_(format),
        run_(format.run > 0 ? format.run : values.shape()[0]),
        squares_(DType::kF32,
                 {ceil_div(values.shape()[0], run_) * blocks_in_run(), values.shape()[1]}) {
    for (int64_t k = 0; k < values.shape()[0]; ++k) add_squares(k, 1);
  }

  void round(int64_t k, std::span<float> wanted) {
    add_squares(k, -1);
    // Adding 1.5 x 2^23 rounds to the nearest integer.
    for (float& value : wanted) value = within(value, -127, 127) + 0x1.8p23f - 0x1.8p23f;
    if (format_.pairs) keep_pairs(k, wanted);
    if (format_.norms) keep_norms(k, wanted);
    std::ranges::copy(wanted, row_of(values_, k));
    add_squares(k, 1);
  }

 private:
  // NaN becomes `low`.
  static float within(float value, float low, float high) {
    return std::min(high, std::max(low, value));
  }

  int64_t blocks_in_run() const { return 2 * ceil_div(run_, kChainSpan); }
  float* squares_of(int64_t k) {
    return row_of(squares_, k / run_ * blocks_in_run() + chain_block_of(k % run_));
  }

  void add_squares(int64_t k, float sign) {
    float* squares = squares_of(k);
    const float* row = row_of(values_, k);
    for (int64_t j = 0; j < values_.shape()[1]; ++j) squares[j] += sign * row[j] * row[j];
  }

  void keep_pairs(int64_t k, std::span<float> wanted) {
    const int64_t other = k + (k % run_ % 2 == 0 ? 1 : -1);
    if (other / run_ != k / run_ || other == values_.shape()[0]) return;
    constexpr float kLimit = kChainPairLimit;
    const float* partner = row_of(values_, other);
    for (size_t j = 0; j < wanted.size(); ++j)
      wanted[j] = within(wanted[j], -kLimit - partner[j], kLimit - partner[j]);
  }

  // This moves a value towards its old one, so it cannot break the pair bound.
  void keep_norms(int64_t k, std::span<float> wanted) {
    const float* squares = squares_of(k);
    for (size_t j = 0; j < wanted.size(); ++j) {
      const float room = kChainNormLimit * kChainNormLimit - squares[j];
      if (wanted[j] * wanted[j] > room)
        wanted[j] = std::copysign(std::floor(std::sqrt(room)), wanted[j]);
    }
  }

  Tensor& values_;
  ColumnFormat format_;
  int64_t run_;
  // For each block and column.
  Tensor squares_;
};

// From the weakest input to the strongest. Rounding starts at the end, so that the largest errors
// have the most rows left to make up for them.
std::vector<int64_t> order_by_energy(const Tensor& moments) {
  std::vector<int64_t> order(moments.shape()[0]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t k) { return row_of(moments, k)[k]; });
  return order;
}

Tensor damped(const Tensor& moments, std::span<const int64_t> order, float damping) {
  const auto energy = [&](int64_t k) { return row_of(moments, k)[k]; };
  const auto live = std::ranges::find_if(order, [&](int64_t k) { return energy(k) > 0; });
  const float floor =
      live == order.end() ? 0 : kEnergyFloor * energy(live[(order.end() - live) / 2]);
  Tensor result(DType::kF32, moments.shape());
  const float* all = row_of(moments, 0);
  const int64_t size = std::ssize(order);
  for (int64_t i = 0; i < size; ++i) {
    float* row = row_of(result, i);
    for (int64_t j = i; j < size; ++j)
      row[j] = all[std::min(order[i], order[j]) * size + std::max(order[i], order[j])];
    row[i] += damping * row[i] + floor;
  }
  return result;
}

}  // namespace

// With x' x = R' R and errors E, the product's error has the energy of R E. Row k of that is
// R[k][k] E[k] plus what the later rows add, which is known by the time that row k is rounded.
void round_by_rows(const Tensor& weights, const Tensor& moments, float damping,
                   const RoundRow& round_row, Multiplier& multiplier) {
  if (!all_finite(moments.elements<float>())) return;
  const std::vector<int64_t> order = order_by_energy(moments);
  Tensor factor = damped(moments, order, damping);
  if (!multiplier.factor(factor)) return;

  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  Tensor errors(DType::kF32, weights.shape());
  for (int64_t end = depth; end > 0; end -= kMatrixBlock) {
    const int64_t first = std::max<int64_t>(end - kMatrixBlock, 0);
    multiplier.add_product(errors.rows(first, end - first), 1,
                           columns_of(factor.rows(first, end - first), end, depth - end),
                           errors.rows(end, depth - end));
    for (int64_t k = end - 1; k >= first; --k) {
      const float* shares = row_of(factor, k);
      const float* exact = row_of(weights, order[k]);
      const float inverse = 1 / shares[k];
      float* row = row_of(errors, k);
      for (int64_t i = k + 1; i < end; ++i)
        add_multiple(row, shares[i], row_of(errors, i), columns);
      for (int64_t j = 0; j < columns; ++j) row[j] = exact[j] + row[j] * inverse;
      round_row(order[k], {row, row + columns});
      for (int64_t j = 0; j < columns; ++j) row[j] = exact[j] - row[j];
    }
  }
}

void round_to_format(const Tensor& steps, const Tensor& moments, float damping,
                     const ColumnFormat& format, Tensor& rounded, Multiplier& multiplier) {
  BoundedBytes bytes(rounded, format);
  const auto round_row = [&](int64_t k, std::span<float> values) {
    if (format.dtype == DType::kI8) return bytes.round(k, values);
    for (float& value : values) value = static_cast<float>(Float8(value));
    std::ranges::copy(values, row_of(rounded, k));
  };
  round_by_rows(steps, moments, damping, round_row, multiplier);
}

}  // namespace quench
