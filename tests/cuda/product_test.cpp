#include "cuda/products/product.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "cuda/functors.h"
#include "cuda/on_gpu.h"

namespace quench::cuda {
namespace {

using enum DType;

Values multiply(const Values& a, const Values& w, int64_t rows, int64_t columns, int64_t depth,
                int64_t row_stride) {
  Values sums(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += a[i * row_stride + k] * w[j * depth + k];
      sums[i * columns + j] = sum;
    }
  }
  return sums;
}

class Products : public OnGpu {
 protected:
  struct Check {
    std::vector<int64_t> rows = {1, 197};
    // Elements between the rows of activations.
    int64_t gap = 0;
    // For sums of about 1.
    double tolerance = 2e-4;
  };

  // For the epilogues unchanged() and scales_bias_gelu_residual().
  void expect_right(const Product& product, const std::vector<ProductCandidate>& candidates,
                    const Check& check) {
    const std::vector<Kernel> kernels = load(candidates);
    const int64_t columns = product.columns;
    const int64_t stride = product.depth + check.gap;
    const double deviation = product.element == kI8 ? 50 : 1;
    const double typical_sum = deviation * deviation * std::sqrt(product.depth);
    const bool has_operands = !product.epilogue.operands.empty();
    const Values w = random_values(product.element, columns * product.depth, deviation, 1);
    const Values column_scales = random_values(kF32, columns, 0.5 / typical_sum, 2);
    const Values biases = random_values(kBF16, columns, 1, 3);
    for (const int64_t rows : check.rows) {
      const Values a = random_values(product.element, rows * stride - check.gap, deviation, 4);
      const Values row_scales = random_values(kF32, rows, 0.5, 5);
      const Values residual = random_values(kBF16, rows * columns, 4, 6);
      Values expected = multiply(a, w, rows, columns, product.depth, stride);
      for (int64_t i = 0; has_operands && i < rows * columns; ++i) {
        const double x = expected[i] * row_scales[i / columns] * column_scales[i % columns] +
                         biases[i % columns];
        expected[i] = x * std::erfc(-x / std::numbers::sqrt2) / 2 + residual[i];
      }
      const Output output = make_output(product.epilogue.outputs[0].element, rows * columns);
      const ProductCall call = {
          .rows = rows,
          .activations = upload(product.element, a),
          .row_stride = stride,
          .weights = upload(product.element, w),
          .functor = {.operands = {upload(kF32, row_scales), upload(kF32, column_scales),
                                   upload(kBF16, biases), upload(kBF16, residual)},
                      .outputs = {output.address}},
          .direction = rows % 3 == 1 ? Direction::kBackwards : Direction::kForwards};
      for (size_t i = 0; i < kernels.size(); ++i) {
        kernels[i].launch(stream(), candidates[i].prepare(call));
        EXPECT_TRUE(agree(output.element, take(output), expected,
                          check.tolerance * (has_operands ? 1 : typical_sum)))
            << candidates[i].name << ", " << name_of(product.element) << " " << rows << "x"
            << columns << "x" << product.depth;
      }
    }
  }

  void expect_sample_right(const Product& product, const Check& check) {
    expect_right(product, sample(product_candidates(product, small_gpu(), 197), 7, ++samples_),
                 check);
  }

 private:
  size_t samples_ = 0;
};

TEST_F(Products, EveryCandidateIsRightWithEveryKindOfOperand) {
  const Product product = {kBF16, 544, 328, false, false, scales_bias_gelu_residual(kBF16)};
  expect_right(product, product_candidates(product, small_gpu(), 197), {.rows = {1, 65, 901}});
}

TEST_F(Products, IntegerSumsAreExact) {
  expect_sample_right({kI8, 384, 3072, false, false, unchanged(kI32)}, {.tolerance = 0});
}

TEST_F(Products, TakeEachElementTypeToEachOutput) {
  expect_sample_right({kF16, 256, 768, false, false, scales_bias_gelu_residual(kF16)}, {});
  expect_sample_right({kI8, 768, 272, false, false, scales_bias_gelu_residual(kI8)}, {});
  expect_sample_right({kE4M3, 384, 768, false, false, scales_bias_gelu_residual(kF32)},
                      {.tolerance = 3e-3});
  expect_sample_right({kE4M3, 384, 768, false, true, scales_bias_gelu_residual(kE4M3)},
                      {.tolerance = 1e-2});
}

TEST_F(Products, TakeAnyNumberOfColumns) {
  for (const int64_t columns : {1, 2, 48, 1000, 4227}) {
    expect_sample_right({kBF16, columns, 72, false, false, scales_bias_gelu_residual(kBF16)},
                        {.rows = {3, 130}});
  }
}

TEST_F(Products, ReadRowsThatLieApart) {
  expect_sample_right({kBF16, 96, 256, false, false, unchanged(kF32)}, {.gap = 24});
}

TEST_F(Products, RunOnTheOldestGpusWithinTheirSharedMemory) {
  for (const DType element : {kBF16, kF16, kI8, kE4M3}) {
    const Product product = {element, 200, 400, false, false, scales_bias_gelu_residual(element)};
    expect_right(product, product_candidates(product, oldest_gpu(), 197), {});
  }
}

TEST_F(Products, TakeF32AsTf32) {
  const Product product = {kF32, 200, 300, true, false, unchanged(kF32)};
  expect_sample_right(product, {.tolerance = 2e-3});
  expect_right(product, product_candidates(product, oldest_gpu(), 197), {.tolerance = 2e-3});
}

TEST_F(Products, Tf32IsRoundedRatherThanTruncated) {
  const Address operand = upload(kF32, Values(32, 1 + 0x1p-10 - 0x1p-13));
  const Output output = make_output(kF32, 1);
  for (const Gpu& gpu : {small_gpu(), oldest_gpu()}) {
    const ProductCandidate candidate =
        product_candidates({kF32, 1, 32, true, false, unchanged(kF32)}, gpu, 1)[0];
    load(std::vector{candidate})[0].launch(
        stream(), candidate.prepare({1, operand, 0, operand, {.outputs = {output.address}}}));
    EXPECT_TRUE(agree(kF32, take(output), {32 * (1 + 0x1p-10) * (1 + 0x1p-10)}, 1e-3))
        << candidate.name;
  }
}

TEST_F(Products, LongFp8SumsOfOneSignKeepTheirBits) {
  constexpr int64_t kSize = 64;
  constexpr int64_t kDepth = 16384;
  Values a = random_values(kE4M3, kSize * kDepth, 1, 1);
  for (double& value : a) value = std::abs(value);
  const Values expected = multiply(a, a, kSize, kSize, kDepth, kDepth);
  const Output output = make_output(kF32, kSize * kSize);
  const Address operand = upload(kE4M3, a);
  const auto candidates = sample(
      product_candidates({kE4M3, kSize, kDepth, false, false, unchanged(kF32)}, small_gpu(), kSize),
      4, 0);
  const std::vector<Kernel> kernels = load(candidates);
  for (size_t i = 0; i < kernels.size(); ++i) {
    kernels[i].launch(stream(), candidates[i].prepare(
                                    {kSize, operand, 0, operand, {.outputs = {output.address}}}));
    EXPECT_TRUE(agree(kF32, take(output), expected, 1e-3 * kDepth)) << candidates[i].name;
  }
}

TEST_F(Products, FastFp8SumsLoseFarLessThanFp8Itself) {
  constexpr int64_t kSize = 128;
  for (const int64_t depth : {768, 3072}) {
    const Values a = random_values(kE4M3, kSize * depth, 1, 1);
    const Values w = random_values(kE4M3, kSize * depth, 1, 2);
    const Values expected = multiply(a, w, kSize, kSize, depth, depth);
    const Output output = make_output(kF32, kSize * kSize);
    const ProductCall call = {
        kSize, upload(kE4M3, a), 0, upload(kE4M3, w), {.outputs = {output.address}}};
    for (const bool fast : {false, true}) {
      const ProductCandidate candidate = product_candidates(
          {kE4M3, kSize, depth, false, fast, unchanged(kF32)}, small_gpu(), 10000)[0];
      load(std::vector{candidate})[0].launch(stream(), candidate.prepare(call));
      const Values actual = take(output);
      double signal = 0;
      double noise = 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        signal += expected[i] * expected[i];
        noise += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      }
      const double decibels = 10 * std::log10(signal / noise);
      RecordProperty((fast ? "fast_snr_" : "precise_snr_") + std::to_string(depth),
                     std::to_string(decibels));
      // Rounding both operands to FP8 leaves about 29 dB.
      EXPECT_GT(decibels, fast ? 45 : 65) << depth;
    }
  }
}

}  // namespace
}  // namespace quench::cuda
