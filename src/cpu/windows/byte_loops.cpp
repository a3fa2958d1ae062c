// clang-format off
#include "cpu/windows/byte_loops.h"
#include <limits>
#include "base/checked.h"
#include "cpu/tiles/tile_template.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/windows/byte_loops.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats widened(const std::byte* x) {
  const auto bytes = hn::LoadU(TagOf<uint8_t>(), reinterpret_cast<const uint8_t*>(x));
  return hn::ConvertTo(kFloats, hn::PromoteTo(TagOf<int32_t>(), bytes));
}

// Otherwise g++ tabulates every unrolled address on the stack.
template <class T>
HWY_INLINE T* advanced(T* address, int64_t step) {
  address += step;
  asm volatile("" : "+r"(address));
  return address;
}

// Adds one line of taps, and returns the next line's weights. Where windows overlap, each input is
// widened once for all of them. kTaps is 0 for any windows.
template <int kTaps, int kStride, int kOutputs>
HWY_INLINE const float* add_taps(const ByteLine& line, const std::byte* x, const float* weights,
                                 Floats (&sums)[kOutputs]) {
  if constexpr (kTaps == 0) {
    for (int64_t t = 0; t < line.taps; ++t, x += line.tap_step, weights += line.weights_stride) {
      const Floats factor = hn::LoadU(kFloats, weights);
      const std::byte* at = x;
      QUENCH_UNROLL
      for (int i = 0; i < kOutputs; ++i, at = advanced(at, line.output_step))
        sums[i] = hn::MulAdd(widened(at), factor, sums[i]);
    }
  } else {
    Floats factors[kTaps];
    QUENCH_UNROLL
    for (int t = 0; t < kTaps; ++t, weights = advanced(weights, line.weights_stride))
      factors[t] = hn::LoadU(kFloats, weights);
    QUENCH_UNROLL
    for (int place = 0; place < (kOutputs - 1) * kStride + kTaps; ++place) {
      const Floats term = widened(x);
      x = advanced(x, line.tap_step);
      QUENCH_UNROLL
      for (int i = 0; i < kOutputs; ++i) {
        const int t = place - i * kStride;
        if (t >= 0 && t < kTaps) sums[i] = hn::MulAdd(term, factors[t], sums[i]);
      }
    }
  }
  return weights;
}

// The line is copied, so that no store can seem to change it.
template <int kTaps, int kStride, int kOutputs>
HWY_NOINLINE HWY_FLATTEN void convolve_runs(const ByteLine& given) {
  const ByteLine line = given;
  for (int64_t output = 0; output < line.outputs; output += kOutputs) {
    for (int64_t c = 0; c < line.channels; c += kLanes) {
      Floats sums[kOutputs];
      QUENCH_UNROLL
      for (int i = 0; i < kOutputs; ++i) sums[i] = hn::LoadU(kFloats, line.weights + c);
      const float* weights = line.weights + line.weights_stride + c;
      const std::byte* x = line.x + output * line.output_step + c;
      for (const int64_t offset : line.lines)
        weights = add_taps<kTaps, kStride>(line, x + offset, weights, sums);
      std::byte* out = line.out + output * line.out_stride + c * sizeof(int32_t);
      QUENCH_UNROLL
      for (int i = 0; i < kOutputs; ++i, out = advanced(out, line.out_stride))
        hn::StoreU(whole_numbers(sums[i]), TagOf<int32_t>(), reinterpret_cast<int32_t*>(out));
    }
  }
}

// In the shortest runs that need no more of them than the longest do.
template <int kTaps, int kStride>
void convolve_line(const ByteLine& line) {
  const int64_t outputs = ceil_div(line.outputs, ceil_div(line.outputs, kSpareOutputs));
  (outputs <= 4   ? convolve_runs<kTaps, kStride, 4>
   : outputs <= 6 ? convolve_runs<kTaps, kStride, 6>
   : outputs == 7 ? convolve_runs<kTaps, kStride, 7>
                  : convolve_runs<kTaps, kStride, kSpareOutputs>)(line);
}

void convolve(const ByteLine& line) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return line.taps == taps && line.output_step == stride * line.tap_step;
  };
  if (is(3, 1)) return convolve_line<3, 1>(line);
  if (is(3, 2)) return convolve_line<3, 2>(line);
  if (is(5, 1)) return convolve_line<5, 1>(line);
  if (is(5, 2)) return convolve_line<5, 2>(line);
  return is(7, 1) ? convolve_line<7, 1>(line) : convolve_line<0, 0>(line);
}

template <class T>
void pool(const ByteLine& given) {
  using Bytes = hn::CappedTag<T, kPoolLanes>;
  const ByteLine line = given;
  for (int64_t output = 0; output < line.outputs; output += kSpareOutputs) {
    for (int64_t c = 0; c < line.channels; c += hn::MaxLanes(Bytes())) {
      hn::Vec<Bytes> largest[kSpareOutputs];
      QUENCH_UNROLL
      for (auto& value : largest) value = hn::Set(Bytes(), std::numeric_limits<T>::min());
      for (const int64_t offset : line.lines) {
        const T* x = reinterpret_cast<const T*>(line.x) + output * line.output_step + offset + c;
        for (int64_t t = 0; t < line.taps; ++t, x += line.tap_step) {
          QUENCH_UNROLL
          for (int i = 0; i < kSpareOutputs; ++i)
            largest[i] = hn::Max(largest[i], hn::LoadU(Bytes(), x + i * line.output_step));
        }
      }
      T* out = reinterpret_cast<T*>(line.out) + output * line.out_stride + c;
      QUENCH_UNROLL
      for (int i = 0; i < kSpareOutputs; ++i)
        hn::StoreU(largest[i], Bytes(), out + i * line.out_stride);
    }
  }
}

}  // namespace

ByteLoops byte_table() { return {convolve, pool<uint8_t>, pool<int8_t>, kLanes}; }

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

ByteLoops byte_loops(Isa isa) { return QUENCH_FOR_ISA(isa, byte_table)(); }

}  // namespace quench::cpu
#endif
