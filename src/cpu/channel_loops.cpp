// clang-format off
#include "cpu/channel_loops.h"
#include <algorithm>
#include "cpu/tile_template.h"
#include "cpu/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/channel_loops.cpp"
#include <hwy/foreach_target.h>
#include "cpu/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

enum class Fold { kConvolve, kSum, kMax };

// A long sum is taken in parts of this many terms, so that its rounding errors stay small.
constexpr int64_t kTermsPerPart = 256;

// kOutputs by kVectors results, from `lanes` on.
template <Fold kFold, int kOutputs, int kVectors, class Lanes>
HWY_INLINE void fold_tile(const WindowRun& run, const float* x, float* out, Lanes lanes) {
  constexpr int kCount = kOutputs * kVectors;
  Floats totals[kCount];
  QUENCH_UNROLL
  for (Floats& total : totals) total = splat(kFold == Fold::kMax ? -INFINITY : 0);
  const auto fold_line = [&](Floats(&into)[kCount], const float* at, const float* weights,
                             int64_t taps) HWY_ATTR {
    for (; taps > 0; --taps, at += run.tap_steps[2], weights += run.weight_steps[2]) {
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const Floats weight =
            kFold == Fold::kConvolve ? lanes.load(weights + j * kLanes) : splat(1);
        QUENCH_UNROLL
        for (int i = 0; i < kOutputs; ++i) {
          const Floats term = lanes.load(at + i * run.output_step + j * kLanes);
          Floats& total = into[i * kVectors + j];
          total = kFold == Fold::kConvolve ? hn::MulAdd(term, weight, total)
                  : kFold == Fold::kSum    ? hn::Add(total, term)
                                           : maximum(term, total);
        }
      }
    }
  };
  for (int64_t d = 0; d < run.taps[0]; ++d) {
    const float* line = x + d * run.tap_steps[0];
    const float* weights = run.weights + d * run.weight_steps[0];
    for (int64_t h = run.taps[1]; h > 0; --h) {
      int64_t done = 0;
      for (; kFold == Fold::kSum && run.taps[2] - done > kTermsPerPart; done += kTermsPerPart) {
        Floats part[kCount];
        QUENCH_UNROLL
        for (Floats& total : part) total = splat(0);
        fold_line(part, line + done * run.tap_steps[2], weights, kTermsPerPart);
        QUENCH_UNROLL
        for (int i = 0; i < kCount; ++i) totals[i] = hn::Add(totals[i], part[i]);
      }
      fold_line(totals, line + done * run.tap_steps[2], weights, run.taps[2] - done);
      line += run.tap_steps[1];
      weights += run.weight_steps[1];
    }
  }
  QUENCH_UNROLL
  for (int i = 0; i < kCount; ++i)
    lanes.store(out + i / kVectors * run.out_stride + i % kVectors * kLanes, totals[i]);
}

// All channels from `first` on, in tiles that narrow as the channels run out.
template <Fold kFold, int kOutputs, int kVectors>
HWY_INLINE void fold_channels(const WindowRun& run, const float* x, float* out, int64_t first) {
  for (; first + kVectors * kLanes <= run.channels; first += kVectors * kLanes)
    fold_tile<kFold, kOutputs, kVectors>(run, x, out, WholeLanes{first});
  if (first == run.channels) return;
  if constexpr (kVectors > 1) {
    fold_channels<kFold, kOutputs, kVectors / 2>(run, x, out, first);
  } else if (first > 0) {
    // Some channels are done twice.
    fold_tile<kFold, kOutputs, 1>(run, x, out, WholeLanes{run.channels - kLanes});
  } else {
    fold_tile<kFold, kOutputs, 1>(run, x, out, LastLanes{0, run.channels});
  }
}

// Eight totals at a time hide the latency. Outputs side by side share their weights.
template <Fold kFold>
HWY_FLATTEN void fold_windows(const WindowRun& given) {
  const WindowRun run = given;
  const float* x = run.x;
  float* out = run.out;
  int64_t left = run.outputs;
  for (; left >= 4; left -= 4, x += 4 * run.output_step, out += 4 * run.out_stride)
    fold_channels<kFold, 4, 2>(run, x, out, 0);
  for (; left > 0; --left, x += run.output_step, out += run.out_stride)
    fold_channels<kFold, 1, 8>(run, x, out, 0);
}

// kTaps is 0 for any number.
template <int kTaps>
HWY_INLINE void resample_taps(const ResampleRun run) {
  const int64_t taps = kTaps > 0 ? kTaps : run.taps;
  for (int64_t i = 0; i < run.outputs; ++i) {
    const auto source = [&](int64_t t) {
      return run.x + std::clamp<int64_t>(run.indices[i * taps + t], 0, run.last) * run.step;
    };
    const float* weights = run.weights + i * taps;
    float* out = run.out + i * run.out_stride;
    if (run.channels < kLanes) {
      for (int64_t c = 0; c < run.channels; ++c) {
        float sum = taps > 0 ? source(0)[c] * weights[0] : 0;
        for (int64_t t = 1; t < taps; ++t) sum += source(t)[c] * weights[t];
        out[c] = sum;
      }
      continue;
    }
    const float* first = taps > 0 ? source(0) : nullptr;
    const float* second = taps > 1 ? source(1) : nullptr;
    for (int64_t next = 0; next < run.channels; next += kLanes) {
      const WholeLanes lanes = {std::min(next, run.channels - kLanes)};
      Floats sum = taps > 0 ? hn::Mul(lanes.load(first), splat(weights[0])) : splat(0);
      for (int64_t t = 1; t < taps; ++t)
        sum = hn::Add(sum, hn::Mul(lanes.load(t == 1 ? second : source(t)), splat(weights[t])));
      lanes.store(out, sum);
    }
  }
}

void resample(const ResampleRun& run) {
  if (run.taps == 1) return resample_taps<1>(run);
  return run.taps == 2 ? resample_taps<2>(run) : resample_taps<0>(run);
}

}  // namespace

ChannelLoops channel_table() {
  return {fold_windows<Fold::kConvolve>, fold_windows<Fold::kSum>, fold_windows<Fold::kMax>,
          resample};
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

ChannelLoops channel_loops(Isa isa) { return QUENCH_FOR_ISA(isa, channel_table)(); }

}  // namespace quench::cpu
#endif
