#include "cuda/rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cuda/functors.h"
#include "cuda/on_gpu.h"

namespace quench::cuda {
namespace {

using enum DType;

Values normalize(std::span<const double> row, const Values& gains, const Values& biases) {
  const auto count = static_cast<double>(row.size());
  double mean = 0;
  double variance = 0;
  for (const double x : row) mean += x / count;
  for (const double x : row) variance += (x - mean) * (x - mean) / count;
  Values result;
  for (size_t i = 0; i < row.size(); ++i) {
    result.push_back((row[i] - mean) / std::sqrt(variance + 1e-5) * gains[i] + biases[i]);
  }
  return result;
}

class RowKernels : public OnGpu {
 protected:
  void expect_norm_and_quantize(DType element, int limit, int columns, bool columns_known) {
    constexpr int kRows = 37;
    const Values x = random_values(kBF16, kRows * columns, 3, 1);
    const Values gains = random_values(kF32, columns, 1, 2);
    const Values biases = random_values(kF32, columns, 1, 3);
    Values expected;
    Values expected_scales;
    for (int row = 0; row < kRows; ++row) {
      const Values normed = normalize(std::span(x).subspan(row * columns, columns), gains, biases);
      const double scale = std::max(std::ranges::max(normed), -std::ranges::min(normed)) / limit;
      for (const double value : normed) expected.push_back(value / scale);
      expected_scales.push_back(scale);
    }
    const Output output = make_output(element, kRows * columns);
    const Output scales = make_output(kF32, kRows);
    const RowsParameters call = {kRows,
                                 columns,
                                 {{upload(kBF16, x), upload(kF32, gains), upload(kF32, biases)},
                                  {output.address, scales.address}},
                                 columns_known ? Direction::kBackwards : Direction::kForwards};
    const Rows rows = {columns_known ? std::optional<int64_t>(columns) : std::nullopt,
                       layer_norm(kBF16, element, limit)};
    const auto candidates = rows_candidates(rows, device().gpu(), kRows);
    const std::vector<Kernel> kernels = load(candidates);
    for (size_t i = 0; i < kernels.size(); ++i) {
      kernels[i].launch(stream(), candidates[i].prepare(call));
      EXPECT_TRUE(agree(element, take(output), expected, 1e-3))
          << candidates[i].name << ", " << columns;
      EXPECT_TRUE(agree(kF32, take(scales), expected_scales, 1e-6)) << candidates[i].name;
    }
  }

  // `expression` of get<0>(x), for each of `values`.
  Values map(const Gpu& gpu, DType from, DType to, const std::string& expression,
             const Values& values) {
    const int count = static_cast<int>(values.size());
    const Functor functor = {
        {{from}}, {{to}}, "store<0>(row, [](auto x) { return " + expression + "; });"};
    const RowsCandidate candidate = rows_candidates({count, functor}, gpu, 1)[0];
    const Output output = make_output(to, count);
    load(std::vector{candidate})[0].launch(
        stream(), candidate.prepare({1, count, {{upload(from, values)}, {output.address}}}));
    return take(output);
  }
};

TEST_F(RowKernels, NormalizeAndQuantizeRowsOfAnyLength) {
  for (const int columns : {2, 24, 197, 768, 1004, 4096, 50000}) {
    expect_norm_and_quantize(kI8, 127, columns, true);
  }
  expect_norm_and_quantize(kE4M3, 448, 768, true);
  expect_norm_and_quantize(kE4M3, 448, 333, false);
}

TEST_F(RowKernels, ConvertFp8ExactlyWithOrWithoutTheInstruction) {
  std::vector<std::byte> codes;
  for (int code = 0; code < 256; ++code) codes.push_back(static_cast<std::byte>(code));
  const Values all = decode(kE4M3, codes);
  // Every value, every tie between neighbours, the floats beside the ties, and what saturates.
  Values floats = {1e9, -1e9, HUGE_VAL, -HUGE_VAL, 1e-30};
  for (size_t i = 0; i + 1 < all.size(); ++i) {
    const auto tie = static_cast<float>((all[i] + all[i + 1]) / 2);
    floats.insert(floats.end(),
                  {all[i], tie, std::nextafter(tie, -1e9f), std::nextafter(tie, 1e9f)});
  }
  for (const Gpu& gpu : {device().gpu(), oldest_gpu()}) {
    EXPECT_TRUE(agree(kF32, map(gpu, kE4M3, kF32, "get<0>(x)", all), all, 0));
    EXPECT_TRUE(agree(kE4M3, map(gpu, kF32, kE4M3, "get<0>(x)", floats), floats, 0));
  }
}

TEST_F(RowKernels, RoundBytesToEvenAndSaturate) {
  const Values values = {-300, -128.5, -2.5, -0.5, 0.5, 1.5, 127.5, 300};
  EXPECT_EQ(map(device().gpu(), kF32, kI8, "get<0>(x)", values),
            (Values{-128, -128, -2, 0, 0, 2, 127, 127}));
  EXPECT_EQ(map(device().gpu(), kF32, kU8, "get<0>(x)", values),
            (Values{0, 0, 0, 0, 0, 2, 128, 255}));
}

TEST_F(RowKernels, KeepIntegersExact) {
  EXPECT_EQ(map(device().gpu(), kI8, kI64, "get<0>(x) * (1LL << 40) + 1", {-128, -1, 0, 127}),
            (Values{-0x1p47 + 1, -0x1p40 + 1, 1, 127 * 0x1p40 + 1}));
}

TEST_F(RowKernels, GelusAreAsCloseAsTheySay) {
  Values x = {-1e30, -1e4};
  for (int i = -1200; i < 1200; ++i) x.push_back(i / 128.0);
  Values exact;
  Values tanh_form;
  for (const double v : x) {
    exact.push_back(v * std::erfc(-v / std::numbers::sqrt2) / 2);
    const double inner = std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v);
    tanh_form.push_back(v * (1 + std::tanh(inner)) / 2);
  }
  const Gpu gpu = device().gpu();
  EXPECT_TRUE(agree(kF32, map(gpu, kF32, kF32, "gelu(get<0>(x))", x), exact, 2e-6));
  EXPECT_TRUE(agree(kF32, map(gpu, kF32, kF32, "fast_gelu(get<0>(x))", x), exact, 1e-4));
  EXPECT_TRUE(agree(kF32, map(gpu, kF32, kF32, "gelu_tanh(get<0>(x))", x), tanh_form, 4e-6));
}

}  // namespace
}  // namespace quench::cuda
