#include <algorithm>
#include <cmath>
#include <numeric>

// clang-format off
#include "ir/chain_bounds.h"
#include "cpu/programs/vector_ops.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/programs/vector_rows.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = INFINITY;
constexpr float kNormForScale = kChainNormLimit - kChainRoundingRoom;

// `step` adds a term to a running total.
template <class Step>
HWY_INLINE float row_total(int64_t columns, const Step& step) {
  return sum_of(
      fold_vectors(columns, 0, step, [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); }));
}

HWY_INLINE float row_sum(const float* x, int64_t columns) {
  return row_total(
      columns, [=](Floats total, auto lanes) HWY_ATTR { return hn::Add(total, lanes.load(x)); });
}

// Of sign * x. NaN if the row has one.
HWY_INLINE float row_max(const float* x, int64_t columns, float sign) {
  const auto step = [=](Floats total, auto lanes) HWY_ATTR {
    return maximum(total, lanes.only(hn::Mul(lanes.load(x), splat(sign)), -kInfinity));
  };
  const Floats maxima = fold_vectors(columns, -kInfinity, step,
                                     [](Floats a, Floats b) HWY_ATTR { return maximum(a, b); });
  return hn::AllFalse(kFloats, hn::IsNaN(maxima)) ? max_of(maxima) : NAN;
}

HWY_INLINE void scale_row(const float* x, float factor, float* out, int64_t columns) {
  for_each_vector(columns, [=](auto lanes) HWY_ATTR {
    lanes.store(out, hn::Mul(lanes.load(x), splat(factor)));
  });
}

void scale_rows(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    scale_row(call.in[0].row<float>(i), *call.in[1].row<float>(i), call.out.row<float>(i),
              call.columns);
  }
}

template <ScalarOp kOp>
void reduce(const Call& call) {
  constexpr float kSign = kOp == ScalarOp::kMin ? -1 : 1;
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    if (kOp == ScalarOp::kAdd && call.columns <= 4) {
      *call.out.row<float>(i) = std::accumulate(x, x + call.columns, 0.0f);
      continue;
    }
    *call.out.row<float>(i) =
        kOp == ScalarOp::kAdd ? row_sum(x, call.columns) : kSign * row_max(x, call.columns, kSign);
  }
}

VectorFunction reduce_for(ScalarOp op) {
  if (op == ScalarOp::kAdd) return reduce<ScalarOp::kAdd>;
  if (op == ScalarOp::kMin) return reduce<ScalarOp::kMin>;
  return op == ScalarOp::kMax ? reduce<ScalarOp::kMax> : nullptr;
}

// The variance is taken around the mean, in a second pass: mean square minus squared mean cancels.
template <bool kHasGain, bool kHasBias>
void layer_norm(const Call& call) {
  const auto count = static_cast<float>(call.columns);
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    const float* gain = call.in[1].row<float>(i);
    const float* bias = call.in[kHasGain ? 2 : 1].row<float>(i);
    float* out = call.out.row<float>(i);
    const float mean = row_sum(x, call.columns) / count;
    const float squares = row_total(call.columns, [=](Floats total, auto lanes) HWY_ATTR {
      const Floats centred = lanes.only(hn::Sub(lanes.load(x), splat(mean)), 0);
      return hn::MulAdd(centred, centred, total);
    });
    const float inverse = 1 / std::sqrt(squares / count + call.attribute);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      const Floats norm = hn::Mul(hn::Sub(lanes.load(x), splat(mean)), splat(inverse));
      const Floats gained = kHasGain ? hn::Mul(norm, lanes.load(gain)) : norm;
      lanes.store(out, kHasBias ? hn::Add(gained, lanes.load(bias)) : gained);
    });
  }
}

VectorFunction layer_norm_for(bool has_gain, bool has_bias) {
  if (has_gain) return has_bias ? layer_norm<true, true> : layer_norm<true, false>;
  return has_bias ? layer_norm<false, true> : layer_norm<false, false>;
}

// Returns the sum. There is one running total, so that masked columns at the end change no bit of
// it.
HWY_INLINE float exp_row(const float* x, float shift, float* out, int64_t columns) {
  Floats total = splat(0);
  for_each_vector(columns, [&](auto lanes) HWY_ATTR {
    const Floats weights = lanes.only(exp_of_small(hn::Sub(lanes.load(x), splat(shift))), 0);
    lanes.store(out, weights);
    total = hn::Add(total, weights);
  });
  return sum_of(total);
}

void softmax(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    float* out = call.out.row<float>(i);
    scale_row(out, 1 / exp_row(x, row_max(x, call.columns, 1), out, call.columns), out,
              call.columns);
  }
}

// Scales and masks a row in place, with minus infinity in its padding. Returns its maximum.
HWY_INLINE float mask_row(const SoftmaxBlock& block, int64_t row) {
  float* scores = block.scores.row<float>(row);
  const float* mask = block.mask.data != nullptr ? block.mask.row<float>(row) : nullptr;
  const bool replaces = block.mask_replaces;
  const Floats scale = splat(block.scale);
  Floats maxima = splat(-kInfinity);
  for_each_vector(block.columns, [&](auto lanes) HWY_ATTR {
    const WholeLanes padded = {lanes.first};
    Floats score = hn::Mul(padded.load(scores), scale);
    if (mask != nullptr) {
      const Floats term = lanes.load(mask);
      score = replaces ? hn::IfThenElse(hn::Eq(term, splat(0)), score, term) : hn::Add(score, term);
    }
    score = lanes.only(score, -kInfinity);
    padded.store(scores, score);
    maxima = hn::Max(maxima, score);
  });
  return max_of(maxima);
}

// A NaN may be lost from the maximum, but it reaches the sum.
void softmax_block(const SoftmaxBlock& block) {
  // While a row is masked throughout, its weights are zero rather than NaN: a later block may
  // count.
  const auto shift_for = [](float largest) { return largest == -kInfinity ? 0 : largest; };
  for (int64_t i = 0; i < block.rows; ++i) {
    const float before = block.maxima[i];
    block.maxima[i] = std::max(before, mask_row(block, i));
    block.rescale[i] = before == -kInfinity ? 0 : std::exp(before - block.maxima[i]);
  }
  const int64_t padded = (block.columns + kLanes - 1) / kLanes * kLanes;
  for (int64_t i = 0; i < block.rows; ++i) {
    float* scores = block.scores.row<float>(i);
    block.sums[i] = block.sums[i] * block.rescale[i] +
                    exp_row(scores, shift_for(block.maxima[i]), scores, padded);
  }
}

// For rows whose squares leave the range of a float.
float row_scale_in_double(const float* x, int64_t columns, float limit, bool chain_bounded) {
  double scale = RowScale::kSmallest;
  for (int64_t first = 0; first < columns; first += kChainSpan) {
    double squares[2] = {};
    for (int64_t k = first; k < std::min(columns, first + kChainSpan); ++k) {
      if (!std::isfinite(x[k])) return NAN;
      scale = std::max(scale, std::abs(double{x[k]}) / limit);
      squares[chain_block_of(k) % 2] += double{x[k]} * x[k];
    }
    if (chain_bounded)
      scale = std::max(scale, std::sqrt(std::max(squares[0], squares[1])) / kNormForScale);
  }
  return static_cast<float>(scale);
}

template <bool kChainBounded>
HWY_INLINE float scale_of_row(const float* x, int64_t columns, float limit) {
  // Each lane must stay within one of a span's two blocks.
  if (kLanes < 4) return row_scale_in_double(x, columns, limit, kChainBounded);
  const auto in_second_block = hn::RebindMask(
      kFloats, hn::TestBit(hn::Iota(TagOf<int32_t>(), 0), hn::Set(TagOf<int32_t>(), 2)));
  Floats largest = splat(0);
  Floats largest_block = splat(0);
  Floats total = splat(0);
  const auto add_span = [&](const float* span, int64_t count) HWY_ATTR {
    Floats squares = splat(0);
    Floats sizes = splat(0);
    for_each_vector(count, [&](auto lanes) HWY_ATTR {
      const Floats value = lanes.load(span);
      sizes = hn::Max(sizes, hn::Abs(value));
      squares = hn::MulAdd(value, value, squares);
    });
    largest = hn::Max(largest, sizes);
    total = hn::Add(total, squares);
    if (!kChainBounded) return;
    largest_block =
        hn::Max(largest_block,
                hn::Max(hn::SumOfLanes(kFloats, hn::IfThenZeroElse(in_second_block, squares)),
                        hn::SumOfLanes(kFloats, hn::IfThenElseZero(in_second_block, squares))));
  };
  int64_t first = 0;
  for (; first + kChainSpan <= columns; first += kChainSpan) add_span(x + first, kChainSpan);
  if (first < columns) add_span(x + first, columns - first);

  const float size = max_of(largest);
  if (!std::isfinite(sum_of(total)) || (size > 0 && size < 1e-15f))
    return row_scale_in_double(x, columns, limit, kChainBounded);
  return std::max(
      {RowScale::kSmallest, size / limit, std::sqrt(hn::GetLane(largest_block)) / kNormForScale});
}

template <bool kChainBounded>
void row_scale(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i) {
    *call.out.row<float>(i) =
        scale_of_row<kChainBounded>(call.in[0].row<float>(i), call.columns, call.attribute);
  }
}

void range_scale(const Call& call) {
  const Floats floor = splat(*call.in[1].row<float>(0));
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    const Floats low = splat(*call.in[2].row<float>(i));
    Floats poison = splat(0);
    const auto step = [&](Floats total, auto lanes) HWY_ATTR {
      const Floats size = lanes.only(hn::Abs(hn::Sub(maximum(lanes.load(x), floor), low)), 0);
      poison = hn::Or(poison, hn::Mul(size, splat(0)));
      return hn::Max(total, size);
    };
    const Floats sizes = fold_vectors(call.columns, 0, step,
                                      [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); });
    *call.out.row<float>(i) = hn::AllFalse(kFloats, hn::IsNaN(poison))
                                  ? std::max(max_of(sizes) / call.attribute, RowScale::kSmallest)
                                  : NAN;
  }
}

}  // namespace

RowOps row_table() {
  return {reduce_for,      layer_norm_for, softmax,    row_scale<false>,
          row_scale<true>, range_scale,    scale_rows, softmax_block};
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

RowOps row_ops(Isa isa) { return QUENCH_FOR_ISA(isa, row_table)(); }

}  // namespace quench::cpu
#endif
