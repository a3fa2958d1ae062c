// Error-compensating rounding: each weight makes up for the errors of those rounded before it, as
// far as their inputs are correlated with its own.
#pragma once

#include <functional>

#include "quant/columns.h"
#include "quant/matrices.h"

namespace quench {

// Replaces the values wanted for row k with the nearest that the format has. Called once a row.
using RoundRow = std::function<void(int64_t k, std::span<float> values)>;

// Rounds `weights` [K, N] so that x w changes little. `moments` [K, K] has x' x on and above its
// diagonal, which is raised by the share `damping`. If it is zero or not finite, no row is rounded.
void round_by_rows(const Tensor& weights, const Tensor& moments, float damping,
                   const RoundRow& round_row, Multiplier& multiplier);

// The same for `steps`, which are weights over their scales. `rounded` holds values of the format,
// as f32, and keeps the format's bounds before and after.
void round_to_format(const Tensor& steps, const Tensor& moments, float damping,
                     const ColumnFormat& format, Tensor& rounded, Multiplier& multiplier);

}  // namespace quench
