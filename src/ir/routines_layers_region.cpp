// Pooling over regions of interest. Both routines take (images [N, H, W, C], boxes [R, 4] as
// x1, y1, x2, y2 in pixels, the image of each box [R]) and give [R, rows, columns, C], where rows
// and columns are their first two integers.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "ir/routines_layers.h"

namespace quench {
namespace {

Type pooled_type(const HostSignature& signature, const Host& op) {
  const Type& images = signature.floats(0, 4);
  const Dim& count = signature.floats(1, 2).shape[0];
  signature.matches(1, {images.dtype, {count, 4}});
  signature.matches(2, {DType::kI64, {count}});
  return {images.dtype, {count, op.integers[0], op.integers[1], images.shape[3]}};
}

// One cell of the result, along one axis.
template <class T>
struct Bin {
  T box_start;
  T box_end;
  int64_t index;
  int64_t count;
  int64_t pixels;
  // Between neighbouring pixels, in elements.
  int64_t stride;
};

// Calls pool(image, the bin down, the bin across, its channels in the result) for each cell.
template <class T, class Pool>
void for_each_bin(const RoutineCall& call, const Pool& pool) {
  const Extents& in = call.operands[0].shape();
  const Extents& out = call.result.shape();
  const std::span<const T> boxes = call.operands[1].elements<T>();
  const std::span<const int64_t> images = call.operands[2].elements<int64_t>();
  for (const int64_t image : images) {
    if (image >= 0 && image < in[0]) continue;
    fail(ErrorCode::kInvalidInput, "a region lies in image {}, but there are {}", image, in[0]);
  }
  for (const T side : boxes) {
    if (!(std::abs(side) < T{1e15f}))
      fail(ErrorCode::kInvalidInput, "a region has a side at {}", side);
  }
  if (call.result.size() == 0) return;
  call.pool.parallel_for(out[0], [&](int64_t region, int /*thread*/) {
    const T* image = call.operands[0].elements<T>().data() + images[region] * in[1] * in[2] * in[3];
    const T* box = &boxes[4 * region];
    for (int64_t cell = 0; cell < out[1] * out[2]; ++cell) {
      pool(image, Bin<T>{box[1], box[3], cell / out[2], out[1], in[1], in[2] * in[3]},
           Bin<T>{box[0], box[2], cell % out[2], out[2], in[2], in[3]},
           call.result.mutable_elements<T>().subspan((region * out[1] * out[2] + cell) * in[3],
                                                     in[3]));
    }
  });
}

// The evenly spaced samples of a bin.
template <class T>
class Samples {
 public:
  // Two neighbouring pixels.
  struct Pair {
    int64_t offsets[2];
    T weights[2];
  };

  // A ratio of zero asks for about one sample for each pixel.
  Samples(const Bin<T>& bin, int64_t ratio, bool is_centred) : bin_(bin) {
    const T start = bin.box_start - (is_centred ? T{0.5} : 0);
    const T extent = bin.box_end - (is_centred ? T{0.5} : 0) - start;
    size_ = (is_centred ? extent : std::max<T>(extent, 1)) / static_cast<T>(bin.count);
    start_ = start + static_cast<T>(bin.index) * size_;
    end = count = ratio > 0 ? ratio : std::max<int64_t>(static_cast<int64_t>(std::ceil(size_)), 0);
    if (ratio > 0 || count <= 1) return;
    // However large the box, only so many samples lie near the image.
    const double per_pixel = static_cast<double>(count) / size_;
    first = std::clamp<int64_t>(static_cast<int64_t>((-2.0 - start_) * per_pixel) - 1, 0, count);
    end = std::min(count, first + 2 * bin.pixels + 16);
  }

  // None if the sample is outside the image.
  std::optional<Pair> at(int64_t index) const {
    const T place = start_ + (static_cast<T>(index) + T{0.5}) * size_ / static_cast<T>(count);
    if (place < -1 || place > static_cast<T>(bin_.pixels) || bin_.pixels == 0) return std::nullopt;
    const int64_t low = std::min(static_cast<int64_t>(std::max<T>(place, 0)), bin_.pixels - 1);
    const int64_t high = std::min(low + 1, bin_.pixels - 1);
    const T share = low == high ? 0 : std::max<T>(place, 0) - static_cast<T>(low);
    return Pair{{low * bin_.stride, high * bin_.stride}, {1 - share, share}};
  }

  int64_t count;
  // Samples outside this range are outside the image.
  int64_t first = 0;
  int64_t end;

 private:
  Bin<T> bin_;
  T start_;
  T size_;
};

// As ONNX defines it, the maximum is that of the weighted corners, not of their sum.
template <class T>
void add_sample(const T* image, const typename Samples<T>::Pair& y,
                const typename Samples<T>::Pair& x, bool takes_max, std::span<T> out) {
  const T* corners[4];
  T weights[4];
  for (int i = 0; i < 4; ++i) {
    corners[i] = image + y.offsets[i / 2] + x.offsets[i % 2];
    weights[i] = y.weights[i / 2] * x.weights[i % 2];
  }
  const auto term = [&](int i, size_t c) { return weights[i] * corners[i][c]; };
  for (size_t c = 0; takes_max && c < out.size(); ++c) {
    out[c] = std::max({out[c], term(0, c), term(1, c), term(2, c), term(3, c)});
  }
  for (size_t c = 0; !takes_max && c < out.size(); ++c) {
    out[c] += term(0, c) + term(1, c) + term(2, c) + term(3, c);
  }
}

// Its further integers are the sampling ratio, is_centred and takes_max.
Type roi_align_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(3, 5);
  signature.within(2, 0, 1024, "sampling_ratio");
  return pooled_type(signature, op);
}

template <class T>
void align_regions(const RoutineCall& call) {
  const bool takes_max = call.integers[4] != 0;
  for_each_bin<T>(
      call, [&](const T* image, const Bin<T>& down, const Bin<T>& across, std::span<T> out) {
        const Samples<T> ys(down, call.integers[2], call.integers[3] != 0);
        const Samples<T> xs(across, call.integers[2], call.integers[3] != 0);
        std::ranges::fill(out, takes_max ? -std::numeric_limits<T>::infinity() : 0);
        double inside = 0;
        for (int64_t i = ys.first; i < ys.end; ++i) {
          const auto y = ys.at(i);
          for (int64_t j = xs.first; y && j < xs.end; ++j) {
            const auto x = xs.at(j);
            if (!x) continue;
            add_sample<T>(image, *y, *x, takes_max, out);
            ++inside;
          }
        }
        // Samples outside the image count as zeros.
        const double count =
            std::max(static_cast<double>(ys.count) * static_cast<double>(xs.count), 1.0);
        const T floor = inside < count ? 0 : -std::numeric_limits<T>::infinity();
        for (T& value : out)
          value = takes_max ? std::max(value, floor) : value / static_cast<T>(count);
      });
}

void roi_align(const RoutineCall& call) {
  visit_floats(call.result.dtype(), [&]<class T>(T) { align_regions<T>(call); });
}

Type roi_max_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(3, 2);
  return pooled_type(signature, op);
}

// The first pixel of a bin and the one after its last, where the box is rounded to whole pixels.
template <class T>
std::pair<int64_t, int64_t> pixels_of(const Bin<T>& bin) {
  const T start = std::round(bin.box_start);
  const T size = std::max<T>(std::round(bin.box_end) - start + 1, 1) / static_cast<T>(bin.count);
  const auto pixel = [&](T offset) {
    return std::clamp<int64_t>(static_cast<int64_t>(start + offset), 0, bin.pixels);
  };
  return {pixel(std::floor(static_cast<T>(bin.index) * size)),
          pixel(std::ceil(static_cast<T>(bin.index + 1) * size))};
}

template <class T>
void take_maximum(const T* image, const Bin<T>& down, const Bin<T>& across, std::span<T> out) {
  const auto [top, bottom] = pixels_of(down);
  const auto [left, right] = pixels_of(across);
  std::ranges::fill(out, top < bottom && left < right ? std::numeric_limits<T>::lowest() : 0);
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t x = left; x < right; ++x) {
      const T* pixel = image + y * down.stride + x * across.stride;
      for (size_t c = 0; c < out.size(); ++c) out[c] = std::max(out[c], pixel[c]);
    }
  }
}

void roi_max(const RoutineCall& call) {
  visit_floats(call.result.dtype(), [&]<class T>(T) { for_each_bin<T>(call, take_maximum<T>); });
}

}  // namespace

std::vector<Routine> region_routines() {
  return {{"roi_align", roi_align_type, roi_align}, {"roi_max", roi_max_type, roi_max}};
}

}  // namespace quench
