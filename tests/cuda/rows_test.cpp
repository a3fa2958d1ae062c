#include "cuda/rows.h"

#include <cmath>
#include <numbers>

#include "cuda/on_gpu.h"

namespace quench::cuda {
namespace {

using enum DType;

class RowKernels : public OnGpu {
 protected:
  // `expression` of get<0>(x), for each of `values`.
  Values map(const Gpu& gpu, DType from, DType to, const std::string& expression,
             const Values& values) {
    const int count = static_cast<int>(values.size());
    const Functor functor = {
        {{from}}, {{to}}, "store<0>(row, [](auto x) { return " + expression + "; });"};
    const RowsCandidate candidate = rows_candidates({1, count, functor}, gpu)[0];
    const Output output = make_output(to, count);
    load(std::vector{candidate})[0].launch(
        stream(), candidate.prepare({1, count, {{upload(from, values)}, {output.address}}}));
    return take(output);
  }
};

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
  EXPECT_TRUE(agree(kF32, map(gpu, kF32, kF32, "gelu(get<0>(x))", x), exact, 1e-6));
  EXPECT_TRUE(agree(kF32, map(gpu, kF32, kF32, "fast_gelu(get<0>(x))", x), exact, 1e-4));
  EXPECT_TRUE(agree(kF32, map(gpu, kF32, kF32, "fast_gelu_tanh(get<0>(x))", x), tanh_form, 4e-6));
}

}  // namespace
}  // namespace quench::cuda
