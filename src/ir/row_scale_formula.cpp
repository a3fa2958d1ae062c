#include "ir/row_scale_formula.h"

#include "ir/chain_bounds.h"
#include "ir/compose.h"

namespace quench {
namespace {

using enum ScalarOp;

// Of each four neighbours, the first two are in one block of their span, and the others in the
// other.
Value largest_block_norm(Value rows) {
  const Dim spans = floor_div(rows.dim(1) + (kChainSpan - 1), kChainSpan);
  const Value squares = reshape(pad(rows * rows, 1, 0, spans * kChainSpan - rows.dim(1)),
                                {rows.dim(0), spans * (kChainSpan / 4), 4});
  const auto sums_from = [&](int64_t first) {
    const Value blocks =
        reshape(slice(squares, {2, first, 2}), {rows.dim(0), spans, kChainSpan / 2});
    return reshape(row_reduce(kAdd, blocks), {rows.dim(0), spans});
  };
  return map(kSqrt, row_reduce(kMax, map(kMax, sums_from(0), sums_from(2))));
}

}  // namespace

Value row_scale_formula(const RowScale& op, Value rows) {
  // Zero times a row that is not finite sums to NaN.
  const Value floor = row_reduce(kAdd, rows * 0) + RowScale::kSmallest;
  const Value scale = map(kMax, row_reduce(kMax, map(kAbs, rows)) / op.limit, floor);
  if (!op.chain_bounded) return scale;
  // Once scaled, no square overflows.
  const Value excess = largest_block_norm(rows / scale) / (kChainNormLimit - kChainRoundingRoom);
  return scale * map(kMax, excess, filled(excess, 1));
}

}  // namespace quench
