// Reading images between their pixels, and adding patches into them.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "ir/routines_layers.h"

namespace quench {
namespace {

constexpr int kMostAxes = 6;

// (images [N, spatial.., C], points [N, P, spatial axes, the last first]) with the integers
// Interpolation, Outside and Coordinates -> [N, P, C]
Type sample_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(2, 3);
  const Type& images = signature.floats(0, std::clamp(operands[0].rank(), 3, kMostAxes + 2));
  const Dim& count = signature.floats(1, 3).shape[1];
  signature.matches(1, {images.dtype, {images.shape[0], count, images.rank() - 2}});
  signature.within(0, 0, static_cast<int64_t>(Interpolation::kNearest), "the interpolation");
  signature.within(1, 0, static_cast<int64_t>(Outside::kMirrorAtEdges), "the padding");
  signature.within(2, 0, static_cast<int64_t>(Coordinates::kBetweenEdges), "the coordinates");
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
class Sampler {
 public:
  explicit Sampler(const RoutineCall& call)
      : sizes_(std::span(call.operands[0].shape()).subspan(1, call.operands[0].rank() - 2)),
        interpolation_(static_cast<Interpolation>(call.integers[0])),
        outside_(static_cast<Outside>(call.integers[1])),
        coordinates_(static_cast<Coordinates>(call.integers[2])) {}

  void read(const T* image, const T* point, std::span<T> out) const {
    if (sizes_.size() == 2 && interpolation_ == Interpolation::kLinear &&
        read_inside(image, point, out))
      return;
    std::array<Taps<T>, kMostAxes> taps;
    int64_t stride = std::ssize(out);
    for (size_t axis = sizes_.size(); axis-- > 0; stride *= sizes_[axis]) {
      find(in_pixels(*point++, sizes_[axis]), sizes_[axis], stride, taps[axis]);
    }
    std::ranges::fill(out, 0);
    add_taps<T>(image, 1, std::span(taps).first(sizes_.size()), out);
  }

 private:
  T in_pixels(T place, int64_t size) const {
    if (coordinates_ == Coordinates::kPixels) return place;
    if (coordinates_ == Coordinates::kBetweenEdges)
      return ((place + 1) * static_cast<T>(size) - 1) / 2;
    return (place + 1) / 2 * static_cast<T>(size - 1);
  }

  // The common case: bilinear, between four pixels of the image.
  bool read_inside(const T* image, const T* point, std::span<T> out) const {
    const T x = in_pixels(point[0], sizes_[1]);
    const T y = in_pixels(point[1], sizes_[0]);
    if (!(x >= 0 && y >= 0 && x < static_cast<T>(sizes_[1] - 1) &&
          y < static_cast<T>(sizes_[0] - 1)))
      return false;
    const auto column = static_cast<int64_t>(x);
    const auto row = static_cast<int64_t>(y);
    const T right = x - static_cast<T>(column);
    const T down = y - static_cast<T>(row);
    const size_t width = out.size();
    const T* top = image + (row * sizes_[1] + column) * width;
    const T* bottom = top + sizes_[1] * width;
    for (size_t c = 0; c < width; ++c) {
      out[c] = (1 - down) * ((1 - right) * top[c] + right * top[c + width]) +
               down * ((1 - right) * bottom[c] + right * bottom[c + width]);
    }
    return true;
  }

  void find(T place, int64_t size, int64_t stride, Taps<T>& taps) const {
    constexpr T kFar = 1e15f;
    const bool is_nan = std::isnan(place);
    const T bounded = is_nan ? 0 : std::clamp(place, -kFar, kFar);
    const T low =
        interpolation_ == Interpolation::kNearest ? std::rint(bounded) : std::floor(bounded);
    const T share = bounded - low;
    const auto add = [&](int step, T weight) {
      const int64_t pixel = pixel_for(static_cast<int64_t>(low) + step, size, outside_);
      if (pixel < 0) return;
      taps.offsets[taps.count] = pixel * stride;
      taps.weights[taps.count++] = is_nan ? place : weight;
    };
    if (interpolation_ == Interpolation::kCubic) {
      for (int step = -1; step < 3; ++step)
        add(step, cubic_weight(std::abs(static_cast<T>(step) - share)));
    } else if (interpolation_ == Interpolation::kLinear) {
      add(0, 1 - share);
      add(1, share);
    } else {
      add(0, 1);
    }
  }

  std::span<const int64_t> sizes_;
  Interpolation interpolation_;
  Outside outside_;
  Coordinates coordinates_;
};

template <class T>
void sample_points(const RoutineCall& call) {
  constexpr int64_t kPointsPerTask = 256;
  const Extents& shape = call.result.shape();
  const int64_t axes = call.operands[1].shape()[2];
  const int64_t parts = ceil_div(shape[1], kPointsPerTask);
  call.pool.parallel_for(shape[0] * parts, [&](int64_t task, int /*thread*/) {
    const Sampler<T> sampler(call);
    const int64_t index = task / parts;
    const T* image =
        call.operands[0].elements<T>().data() + call.operands[0].size() / shape[0] * index;
    const T* points = call.operands[1].elements<T>().data() + index * shape[1] * axes;
    T* out = call.result.mutable_elements<T>().data() + index * shape[1] * shape[2];
    const int64_t first = task % parts * kPointsPerTask;
    for (int64_t i = first; i < std::min(shape[1], first + kPointsPerTask); ++i) {
      sampler.read(image, points + i * axes, std::span(out + i * shape[2], shape[2]));
    }
  });
}

void sample(const RoutineCall& call) {
  if (call.result.size() == 0) return;
  visit_floats(call.result.dtype(), [&]<class T>(T) { sample_points<T>(call); });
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
