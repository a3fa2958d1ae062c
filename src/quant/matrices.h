// Dense f32 linear algebra, on a back end's own product kernels.
#pragma once

#include "plan/runner.h"

namespace quench {

// Rows and columns that the algorithms take at a time, so that nearly all their work is products.
inline constexpr int64_t kMatrixBlock = 128;

inline float* row_of(Tensor& matrix, int64_t row) {
  return matrix.mutable_elements<float>().data() + row * matrix.shape()[1];
}
inline const float* row_of(const Tensor& matrix, int64_t row) {
  return matrix.elements<float>().data() + row * matrix.shape()[1];
}

// to[j] += factor * from[j]
void add_multiple(float* to, float factor, const float* from, int64_t count);

// A copy of `count` columns, and the same with a row for each of them.
Tensor columns_of(const Tensor& matrix, int64_t first, int64_t count);
Tensor transposed_columns_of(const Tensor& matrix, int64_t first, int64_t count);

class Multiplier {
 public:
  Multiplier(const Backend& backend, int threads);
  Multiplier(const Multiplier&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;

  // Adds factor * a b to the last columns of `sums`.
  void add_product(Tensor sums, float factor, const Tensor& a, const Tensor& b);

  // Adds x' x to `moments`, on and above the diagonal. What lies below it is left undefined.
  void add_moments(Tensor& moments, const Tensor& x);

  // Replaces what is on and above the diagonal with R, where R' R is the symmetric matrix.
  // False unless that is positive definite.
  bool factor(Tensor& matrix);

 private:
  Plan plan_;
  Choices untuned_;
  Runner runner_;
};

}  // namespace quench
