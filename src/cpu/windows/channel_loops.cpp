// clang-format off
#include "cpu/windows/channel_loops.h"
#include <algorithm>
#include "cpu/tiles/tile_template.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/windows/channel_loops.cpp"
#include <hwy/foreach_target.h>
#include "cpu/windows/finish_tile.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

enum class Fold { kConvolve, kSum, kMax };

// A long sum is taken in parts of this many terms, so that its rounding errors stay small.
constexpr int64_t kTermsPerPart = 256;
constexpr int kSideBySide = 4;

template <Fold kFold>
HWY_INLINE Floats folded(Floats total, Floats term, Floats weight) {
  if constexpr (kFold == Fold::kConvolve) return hn::MulAdd(term, weight, total);
  if constexpr (kFold == Fold::kSum) return hn::Add(total, term);
  if constexpr (!kKeepsSecondOperand) return maximum(term, total);
  // All bits set are a NaN.
  return hn::Or(hn::Max(term, total), hn::VecFromMask(kFloats, hn::IsNaN(term)));
}

// The taps of one line of any windows.
template <Fold kKind>
struct AnyLine {
  static constexpr Fold kFold = kKind;

  template <int kOutputs, int kVectors, class Lanes>
  HWY_INLINE static void fold_taps(const WindowRun& run, const float* x, const float* weights,
                                   int64_t taps, Lanes lanes,
                                   Floats (&totals)[kOutputs][kVectors]) {
    for (; taps > 0; --taps, x += run.tap_steps[2], weights += run.weight_steps[2]) {
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const Floats weight =
            kFold == Fold::kConvolve ? lanes.load(weights + j * kLanes) : splat(1);
        QUENCH_UNROLL
        for (int i = 0; i < kOutputs; ++i) {
          const Floats term = lanes.load(x + i * run.output_step + j * kLanes);
          totals[i][j] = folded<kFold>(totals[i][j], term, weight);
        }
      }
    }
  }

  template <int kOutputs, int kVectors, class Lanes>
  HWY_INLINE static void fold(const WindowRun& run, const float* x, const float* weights,
                              Lanes lanes, Floats (&totals)[kOutputs][kVectors]) {
    int64_t left = run.taps[2];
    for (; kFold == Fold::kSum && left > kTermsPerPart; left -= kTermsPerPart) {
      Floats part[kOutputs][kVectors];
      fill(part, 0);
      fold_taps(run, x, weights, kTermsPerPart, lanes, part);
      x += kTermsPerPart * run.tap_steps[2];
      QUENCH_UNROLL
      for (int i = 0; i < kOutputs * kVectors; ++i) {
        Floats& total = totals[i / kVectors][i % kVectors];
        total = hn::Add(total, part[i / kVectors][i % kVectors]);
      }
    }
    fold_taps(run, x, weights, left, lanes, totals);
  }
};

// The same for a convolution's windows that overlap: each input is loaded once for all of them.
template <int kTaps, int kStride>
struct OverlappingLine {
  static constexpr Fold kFold = Fold::kConvolve;

  static bool takes(const WindowRun& run) {
    return run.taps[2] == kTaps && run.output_step == kStride * run.tap_steps[2];
  }

  template <int kOutputs, int kVectors, class Lanes>
  HWY_INLINE static void fold(const WindowRun& run, const float* x, const float* weights,
                              Lanes lanes, Floats (&totals)[kOutputs][kVectors]) {
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      Floats factors[kTaps];
      const float* at = weights + lanes.first;
      QUENCH_UNROLL
      for (int t = 0; t < kTaps; ++t, at = advanced(at, run.weight_steps[2]))
        factors[t] = hn::LoadU(kFloats, at + j * kLanes);
      at = x + lanes.first;
      QUENCH_UNROLL
      for (int place = 0; place < (kOutputs - 1) * kStride + kTaps; ++place) {
        const Floats term = hn::LoadU(kFloats, at + j * kLanes);
        at = advanced(at, run.tap_steps[2]);
        QUENCH_UNROLL
        for (int i = 0; i < kOutputs; ++i) {
          const int t = place - i * kStride;
          if (t >= 0 && t < kTaps) totals[i][j] = hn::MulAdd(term, factors[t], totals[i][j]);
        }
      }
    }
  }

  // Otherwise g++ tabulates every unrolled address on the stack.
  HWY_INLINE static const float* advanced(const float* address, int64_t step) {
    address += step;
    asm volatile("" : "+r"(address));
    return address;
  }
};

// kOutputs by kVectors results, from that output and from `lanes` on.
template <class Line, int kOutputs, int kVectors, class Lanes>
HWY_INLINE void fold_tile(const WindowRun& run, int64_t output, Lanes lanes) {
  Floats totals[kOutputs][kVectors];
  fill(totals, Line::kFold == Fold::kMax ? -INFINITY : 0);
  for (int64_t d = 0; d < run.taps[0]; ++d) {
    const float* x = run.x + output * run.output_step + d * run.tap_steps[0];
    const float* weights = run.weights + d * run.weight_steps[0];
    for (int64_t h = run.taps[1]; h > 0; --h, x += run.tap_steps[1], weights += run.weight_steps[1])
      Line::fold(run, x, weights, lanes, totals);
  }
  finish_tile(totals, run.finish, run.row + output, lanes);
}

// All channels from `first` on, in tiles that narrow as the channels run out. If they end within a
// vector, some are done twice.
template <class Line, int kOutputs, int kVectors>
HWY_INLINE void fold_channels(const WindowRun& run, int64_t output, int64_t first) {
  const int64_t last = run.channels - kVectors * kLanes;
  for (; kVectors == 1 ? first < run.channels : first <= last; first += kVectors * kLanes)
    fold_tile<Line, kOutputs, kVectors>(run, output, WholeLanes{std::min(first, last)});
  if constexpr (kVectors > 1) {
    if (first < run.channels) fold_channels<Line, kOutputs, kVectors / 2>(run, output, first);
  }
}

// Eight totals at a time hide the latency, and outputs side by side share their weights. The last
// few outputs may overlap those before. Returns how many it has done.
template <class Line>
HWY_NOINLINE HWY_FLATTEN int64_t fold_side_by_side(const WindowRun& run) {
  int64_t done = 0;
  for (; run.outputs - done > 1; done += kSideBySide)
    fold_channels<Line, kSideBySide, 2>(run, std::min(done, run.outputs - kSideBySide), 0);
  return done;
}

template <Fold kFold>
int64_t fold_most(const WindowRun& run) {
  if constexpr (kFold == Fold::kConvolve) {
    if (OverlappingLine<3, 1>::takes(run)) return fold_side_by_side<OverlappingLine<3, 1>>(run);
    if (OverlappingLine<3, 2>::takes(run)) return fold_side_by_side<OverlappingLine<3, 2>>(run);
    if (OverlappingLine<5, 1>::takes(run)) return fold_side_by_side<OverlappingLine<5, 1>>(run);
    if (OverlappingLine<7, 1>::takes(run)) return fold_side_by_side<OverlappingLine<7, 1>>(run);
  }
  return fold_side_by_side<AnyLine<kFold>>(run);
}

template <Fold kFold>
HWY_FLATTEN void fold_windows(const WindowRun& run) {
  using Line = AnyLine<kFold>;
  int64_t done = 0;
  if (run.channels < kLanes) {
    const LastLanes lanes = {0, run.channels};
    for (; done + kSideBySide <= run.outputs; done += kSideBySide)
      fold_tile<Line, kSideBySide, 1>(run, done, lanes);
    for (; done < run.outputs; ++done) fold_tile<Line, 1, 1>(run, done, lanes);
    return;
  }
  if (run.outputs >= kSideBySide) done = fold_most<kFold>(run);
  for (; done < run.outputs; ++done) fold_channels<Line, 1, 8>(run, done, 0);
}

// kTaps is 0 for any number. Both give the same bits.
template <int kTaps>
HWY_INLINE void resample_singly(const ResampleRun run) {
  const int64_t taps = kTaps > 0 ? kTaps : run.taps;
  for (int64_t c = 0; c < run.channels; ++c) {
    for (int64_t i = 0; i < run.outputs; ++i) {
      const auto term = [&](int64_t t) {
        const int64_t index = std::clamp<int64_t>(run.indices[i * taps + t], 0, run.last);
        return run.x[index * run.step + c] * run.weights[i * taps + t];
      };
      float sum = taps > 0 ? term(0) : 0;
      for (int64_t t = 1; t < taps; ++t) sum += term(t);
      run.out[i * run.out_stride + c] = sum;
    }
  }
}

template <int kTaps>
HWY_INLINE void resample_taps(const ResampleRun run) {
  if (run.channels < kLanes) return resample_singly<kTaps>(run);
  const int64_t taps = kTaps > 0 ? kTaps : run.taps;
  for (int64_t i = 0; i < run.outputs; ++i) {
    const auto source = [&](int64_t t) {
      return run.x + std::clamp<int64_t>(run.indices[i * taps + t], 0, run.last) * run.step;
    };
    const float* weights = run.weights + i * taps;
    float* out = run.out + i * run.out_stride;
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
