#include "quant/matrices.h"

#include <cmath>

#include "base/arrays.h"
#include "ir/compose.h"
#include "lower/lower.h"

namespace quench {
namespace {

// Multiply-adds that take less time than binding a kernel to new sizes.
constexpr int64_t kSmallProduct = 1 << 15;

Graph product_graph() {
  Builder b;
  const Dim depth = Dim::symbol("k");
  const Value left = b.add(Input{"a", DType::kF32, {Dim::symbol("m"), depth}});
  const Value right = b.add(Input{"b", DType::kF32, {depth, Dim::symbol("n")}});
  b.output("product", matmul(left, right));
  return b.finish();
}

}  // namespace

void add_multiple(float* to, float factor, const float* from, int64_t count) {
  for (int64_t j = 0; j < count; ++j) to[j] += factor * from[j];
}

Tensor columns_of(const Tensor& matrix, int64_t first, int64_t count) {
  return strided_copy(matrix, {matrix.shape()[0], count}, {{matrix.shape()[1], 1}}, first);
}

Tensor transposed_columns_of(const Tensor& matrix, int64_t first, int64_t count) {
  return strided_copy(matrix, {count, matrix.shape()[0]}, {{1, matrix.shape()[1]}}, first);
}

Multiplier::Multiplier(const Backend& backend, int threads)
    : plan_(lower(product_graph(), backend)), runner_(plan_, untuned_, threads) {}

void Multiplier::add_product(Tensor sums, float factor, const Tensor& a, const Tensor& b) {
  const int64_t columns = b.shape()[1];
  const int64_t first = sums.shape()[1] - columns;
  if (a.size() * columns <= kSmallProduct) {
    for (int64_t i = 0; i < a.shape()[0]; ++i) {
      for (int64_t k = 0; k < a.shape()[1]; ++k)
        add_multiple(row_of(sums, i) + first, factor * row_of(a, i)[k], row_of(b, k), columns);
    }
    return;
  }
  const Tensor& product = runner_.run({{a, b}})[0];
  for (int64_t i = 0; i < a.shape()[0]; ++i)
    add_multiple(row_of(sums, i) + first, factor, row_of(product, i), columns);
}

void Multiplier::add_moments(Tensor& moments, const Tensor& x) {
  const int64_t size = x.shape()[1];
  for (int64_t first = 0; first < size; first += 4 * kMatrixBlock) {
    const int64_t count = std::min(4 * kMatrixBlock, size - first);
    add_product(moments.rows(first, count), 1, transposed_columns_of(x, first, count),
                columns_of(x, first, size - first));
  }
}

bool Multiplier::factor(Tensor& matrix) {
  const int64_t size = matrix.shape()[0];
  for (int64_t first = 0; first < size; first += kMatrixBlock) {
    const int64_t count = std::min(kMatrixBlock, size - first);
    const Tensor above = matrix.rows(0, first);
    add_product(matrix.rows(first, count), -1, transposed_columns_of(above, first, count),
                columns_of(above, first, size - first));
    for (int64_t k = first; k < first + count; ++k) {
      float* row = row_of(matrix, k);
      for (int64_t i = first; i < k; ++i)
        add_multiple(row + k, -row_of(matrix, i)[k], row_of(matrix, i) + k, size - k);
      if (!(row[k] > 0 && std::isfinite(row[k]))) return false;
      const float inverse = 1 / std::sqrt(row[k]);
      for (int64_t j = k; j < size; ++j) row[j] *= inverse;
    }
  }
  return true;
}

}  // namespace quench
