// Reading images between their pixels, and adding patches into them.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "ir/routines_layers.h"

namespace quench {
namespace {

constexpr int kMostAxes = 6;

// (images [N, spatial.., C], points [N, P, spatial axes] in pixels) with the integers Interpolation
// and Outside -> [N, P, C]
Type sample_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(2, 2);
  const Type& images = signature.floats(0, std::clamp(operands[0].rank(), 3, kMostAxes + 2));
  const Dim& count = signature.floats(1, 3).shape[1];
  signature.matches(1, {images.dtype, {images.shape[0], count, images.rank() - 2}});
  signature.within(0, 0, static_cast<int64_t>(Interpolation::kNearest), "the interpolation");
  signature.within(1, 0, static_cast<int64_t>(Outside::kMirrorAtEdges), "the padding");
  return {images.dtype, {images.shape[0], count, images.shape.back()}};
}

// The pixel that stands in for `index`; -1 for none.
int64_t pixel_for(int64_t index, int64_t size, Outside outside) {
  if (index >= 0 && index < size) return index;
  if (outside == Outside::kZero || size == 0) return -1;
  if (outside == Outside::kBorder || size == 1) return index < 0 ? 0 : size - 1;
  const int64_t repeats_edge = outside == Outside::kMirrorAtEdges ? 1 : 0;
  const int64_t period = 2 * (size - 1 + repeats_edge);
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - repeats_edge - phase;
}

// Keys' kernel with a = -0.75, for distances up to 2.
template <class T>
T cubic_weight(T distance) {
  constexpr T kA = -0.75;
  if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return ((distance - 5) * distance + 8) * distance * kA - 4 * kA;
}

// The pixels along one axis that make up a point.
template <class T>
struct Taps {
  int count = 0;
  std::array<int64_t, 4> offsets;
  std::array<T, 4> weights;

  void find(T place, int64_t size, int64_t stride, Interpolation interpolation, Outside outside) {
    constexpr T kFar = 1e15f;
    const bool is_nan = std::isnan(place);
    const T bounded = is_nan ? 0 : std::clamp(place, -kFar, kFar);
    const T low =
        interpolation == Interpolation::kNearest ? std::rint(bounded) : std::floor(bounded);
    const T share = bounded - low;
    count = 0;
    const auto add = [&](int step, T weight) {
      const int64_t pixel = pixel_for(static_cast<int64_t>(low) + step, size, outside);
      if (pixel < 0) return;
      offsets[count] = pixel * stride;
      weights[count++] = is_nan ? place : weight;
    };
    if (interpolation == Interpolation::kCubic) {
      for (int step = -1; step < 3; ++step)
        add(step, cubic_weight(std::abs(static_cast<T>(step) - share)));
    } else if (interpolation == Interpolation::kLinear) {
      add(0, 1 - share);
      add(1, share);
    } else {
      add(0, 1);
    }
  }
};

// Adds every combination of one tap for each axis.
template <class T>
void add_taps(const T* pixels, T weight, std::span<const Taps<T>> axes, std::span<T> out) {
  for (int i = 0; i < axes[0].count; ++i) {
    const T* next = pixels + axes[0].offsets[i];
    const T factor = weight * axes[0].weights[i];
    if (axes.size() > 1) {
      add_taps(next, factor, axes.subspan(1), out);
    } else {
      for (size_t c = 0; c < out.size(); ++c) out[c] += factor * next[c];
    }
  }
}

template <class T>
void sample_points(const RoutineCall& call, int64_t first, int64_t end) {
  const Extents& shape = call.operands[0].shape();
  const int axes = call.operands[0].rank() - 2;
  std::array<Taps<T>, kMostAxes> taps;
  for (int64_t point = first; point < end; ++point) {
    int64_t stride = shape.back();
    for (int axis = axes - 1; axis >= 0; stride *= shape[axis-- + 1]) {
      taps[axis].find(call.operands[1].elements<T>()[point * axes + axis], shape[axis + 1], stride,
                      static_cast<Interpolation>(call.integers[0]),
                      static_cast<Outside>(call.integers[1]));
    }
    const T* image =
        call.operands[0].elements<T>().data() + point / call.result.shape()[1] * stride;
    const std::span<T> out =
        call.result.mutable_elements<T>().subspan(point * shape.back(), shape.back());
    std::ranges::fill(out, 0);
    add_taps<T>(image, 1, std::span(taps).first(axes), out);
  }
}

void sample(const RoutineCall& call) {
  constexpr int64_t kPointsPerTask = 256;
  if (call.result.size() == 0) return;
  const int64_t points = call.result.shape()[0] * call.result.shape()[1];
  call.pool.parallel_for(ceil_div(points, kPointsPerTask), [&](int64_t task, int /*thread*/) {
    visit_floats(call.result.dtype(), [&]<class T>(T) {
      sample_points<T>(call, task * kPointsPerTask, std::min(points, (task + 1) * kPointsPerTask));
    });
  });
}

// (x [A, K, B, L, C]) with the integers size, stride, dilation and pad -> [A, B, size, C], where
// x[a, k, b, l, c] is added at l * stride + k * dilation - pad if that is inside.
Type overlap_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(1, 4);
  const bool is_whole = operands[0].dtype == DType::kI64 && operands[0].rank() == 5;
  const Type& x = is_whole ? operands[0] : signature.floats(0, 5);
  for (size_t i = 1; i < 4; ++i) signature.within(i, 0, 1 << 24, "a stride, dilation or pad");
  return {x.dtype, {x.shape[0], x.shape[2], op.integers[0], x.shape[4]}};
}

template <class T>
void add_patches(const RoutineCall& call) {
  const Extents& shape = call.operands[0].shape();
  const int64_t size = call.integers[0];
  const int64_t width = shape[4];
  if (call.result.size() == 0) return;
  call.pool.parallel_for(shape[0], [&](int64_t plane, int /*thread*/) {
    const T* in =
        call.operands[0].elements<T>().data() + plane * (call.operands[0].size() / shape[0]);
    T* out = call.result.mutable_elements<T>().data() + plane * shape[2] * size * width;
    std::fill_n(out, shape[2] * size * width, 0);
    for (int64_t line = 0; line < shape[1] * shape[2]; ++line) {
      T* target = out + line % shape[2] * size * width;
      int64_t place = line / shape[2] * call.integers[2] - call.integers[3];
      for (int64_t l = 0; l < shape[3]; ++l, in += width, place += call.integers[1]) {
        if (place < 0 || place >= size) continue;
        for (int64_t c = 0; c < width; ++c) target[place * width + c] += in[c];
      }
    }
  });
}

void overlap_add(const RoutineCall& call) {
  // Without a sign, sums may wrap.
  if (call.result.dtype() == DType::kI64) return add_patches<uint64_t>(call);
  visit_floats(call.result.dtype(), [&]<class T>(T) { add_patches<T>(call); });
}

}  // namespace

std::vector<Routine> sample_routines() {
  return {{"sample", sample_type, sample}, {"overlap_add", overlap_type, overlap_add}};
}

}  // namespace quench
