// The discrete Fourier transform of any length, in n log n time and double precision.
#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "ir/infer.h"
#include "ir/routines_layers.h"

namespace quench {
namespace {

using Complex = std::complex<double>;

// A pass costs as much as its radix, so lengths with a larger prime factor become a convolution.
constexpr int64_t kLargestRadix = 61;

// The standard product calls a function, to sort out infinities.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// exp(-2 pi i k / n)
Complex root(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

// For the next pass over a length above 1; zero if there is none.
int64_t radix_of(int64_t length) {
  if (length % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (length % radix == 0) return radix;
  }
  return 0;
}

bool has_small_factors(int64_t length) {
  while (length > 1 && radix_of(length) != 0) length /= radix_of(length);
  return length == 1;
}

// Stockham's algorithm, whose passes leave the result in order.
class FastTransform {
 public:
  FastTransform(int64_t size, Scratch& scratch) : size_(size), roots_(scratch.take<Complex>(size)) {
    // Sines cost more than a short transform, so most roots are products of two.
    constexpr int64_t kFine = 16;
    for (int64_t k = 0; k < size; ++k) {
      const int64_t fine = k % kFine;
      roots_[k] = k < kFine || fine == 0 ? root(k, size) : times(roots_[k - fine], roots_[fine]);
    }
  }

  int64_t size() const { return size_; }

  // Leaves the result at `x`; the two buffers may change places.
  void apply(Complex*& x, Complex*& spare) const {
    for (int64_t stride = 1; stride < size_; std::swap(x, spare)) {
      const int64_t radix = radix_of(size_ / stride);
      for (int64_t first = 0; first < size_ / radix; first += stride) {
        if (radix == 4) {
          by_four(x + first, spare + first * radix, first, stride);
        } else {
          by_any(x + first, spare + first * radix, first, stride, radix);
        }
      }
      stride *= radix;
    }
  }

 private:
  // out[q + j stride] = root(j turn) * sum over k of in[q + k size / radix] * root(j k size /
  // radix)
  void by_any(const Complex* in, Complex* out, int64_t turn, int64_t stride, int64_t radix) const {
    const int64_t apart = size_ / radix;
    for (int64_t j = 0; j < radix; ++j) {
      for (int64_t q = 0; q < stride; ++q) {
        Complex sum = in[q];
        for (int64_t k = 1, angle = 0; k < radix; ++k) {
          angle += j * apart - (angle + j * apart < size_ ? 0 : size_);
          sum += times(in[q + k * apart], roots_[angle]);
        }
        out[q + j * stride] = times(sum, roots_[j * turn]);
      }
    }
  }

  void by_four(const Complex* in, Complex* out, int64_t turn, int64_t stride) const {
    const int64_t apart = size_ / 4;
    const Complex turns[] = {roots_[turn], roots_[2 * turn], roots_[3 * turn]};
    for (int64_t q = 0; q < stride; ++q) {
      const Complex even_sum = in[q] + in[q + 2 * apart];
      const Complex even_difference = in[q] - in[q + 2 * apart];
      const Complex odd_sum = in[q + apart] + in[q + 3 * apart];
      const Complex odd_difference = in[q + apart] - in[q + 3 * apart];
      const Complex turned = {odd_difference.imag(), -odd_difference.real()};
      out[q] = even_sum + odd_sum;
      out[q + stride] = times(even_difference + turned, turns[0]);
      out[q + 2 * stride] = times(even_sum - odd_sum, turns[1]);
      out[q + 3 * stride] = times(even_difference - turned, turns[2]);
    }
  }

  int64_t size_;
  std::span<Complex> roots_;
};

// Adds Bluestein's algorithm: as jk = (j^2 + k^2 - (k - j)^2) / 2, a transform is a convolution
// with a chirp, which fast transforms of any greater length can compute.
class Transform {
 public:
  Transform(int64_t length, Scratch& scratch)
      : fast_(has_small_factors(length)
                  ? length
                  : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length))),
              scratch) {
    if (size() == length) return;
    chirp_ = scratch.take<Complex>(length);
    filter_ = scratch.take<Complex>(2 * size()).data();
    std::fill_n(filter_, size(), 0);
    for (int64_t k = 0; k < length; ++k) {
      chirp_[k] = root(k * k % (2 * length), 2 * length);
      filter_[k] = filter_[(size() - k) % size()] = conj(chirp_[k]) / static_cast<double>(size());
    }
    Complex* spare = filter_ + size();
    fast_.apply(filter_, spare);
  }

  // Of each buffer. Beyond the length, `x` must hold zeros.
  int64_t size() const { return fast_.size(); }

  void apply(Complex*& x, Complex*& spare) const {
    for (size_t k = 0; k < chirp_.size(); ++k) x[k] = times(x[k], chirp_[k]);
    fast_.apply(x, spare);
    if (chirp_.empty()) return;
    for (int64_t k = 0; k < size(); ++k) x[k] = conj(times(x[k], filter_[k]));
    fast_.apply(x, spare);
    for (size_t k = 0; k < chirp_.size(); ++k) x[k] = times(conj(x[k]), chirp_[k]);
  }

 private:
  FastTransform fast_;
  std::span<Complex> chirp_;
  Complex* filter_ = nullptr;
};

// (x [A, B, samples, 1 or 2]) with the integers length, bins and is_inverse -> [A, B, bins, 2].
// The samples are cut to the length, or padded with zeros.
Type fourier_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  constexpr int64_t kLongest = int64_t{1} << 28;
  const HostSignature signature(op, operands, checks);
  signature.takes(1, 3);
  const Type& x = signature.floats(0, 4);
  signature.within(0, 1, kLongest, "the length of a transform");
  require({Check::Relation::kAtMost, op.integers[1], op.integers[0], "it has too many bins"},
          checks);
  require({Check::Relation::kEqualOrOne, x.shape[3], 2,
           "a signal's last size must be 1 or 2, but is " + to_string(x.shape[3])},
          checks);
  return {x.dtype, {x.shape[0], x.shape[1], op.integers[1], 2}};
}

// The inverse is the conjugate of the transform of the conjugate, over the length.
template <class T>
void transform_rows(const RoutineCall& call) {
  const Extents& shape = call.operands[0].shape();
  const int64_t length = call.integers[0];
  const int64_t bins = call.integers[1];
  const double sign = call.integers[2] != 0 ? -1 : 1;
  const double scale = call.integers[2] != 0 ? 1 / static_cast<double>(length) : 1;
  const Transform transform(length, call.scratch);
  const std::span<Complex> buffers =
      call.scratch.take<Complex>(2 * transform.size() * call.pool.threads());
  call.pool.parallel_for(shape[0] * shape[1], [&](int64_t row, int thread) {
    Complex* x = &buffers[2 * transform.size() * thread];
    Complex* spare = x + transform.size();
    const T* in = call.operands[0].elements<T>().data() + row * shape[2] * shape[3];
    const int64_t given = std::min(shape[2], length);
    for (int64_t k = 0; k < given; ++k) {
      x[k] = shape[3] == 1 ? Complex(in[k]) : Complex(in[2 * k], sign * in[2 * k + 1]);
    }
    std::fill(x + given, spare, 0);
    transform.apply(x, spare);
    T* out = call.result.mutable_elements<T>().data() + row * bins * 2;
    for (int64_t k = 0; k < bins; ++k) {
      out[2 * k] = static_cast<T>(x[k].real() * scale);
      out[2 * k + 1] = static_cast<T>(x[k].imag() * sign * scale);
    }
  });
}

void fourier(const RoutineCall& call) {
  if (call.result.size() == 0) return;
  visit_floats(call.result.dtype(), [&]<class T>(T) { transform_rows<T>(call); });
}

}  // namespace

Routine fourier_routine() { return {"fourier", fourier_type, fourier}; }

}  // namespace quench
