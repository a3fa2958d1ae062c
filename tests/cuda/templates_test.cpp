// What can be checked of the kernels without a GPU.
#include <gmock/gmock.h>

#include <set>

#include "cuda/attention/attention.h"
#include "cuda/functors.h"
#include "cuda/on_gpu.h"
#include "cuda/products/plain_product.h"
#include "cuda/products/product.h"
#include "cuda/rows.h"
#include "cuda/sliding_layers.h"

namespace quench::cuda {
namespace {

using enum DType;
using testing::HasSubstr;

constexpr int64_t kManyRows = 64 * 197;

Product product_of(DType element, int64_t columns, int64_t depth, DType output) {
  return {.element = element,
          .columns = columns,
          .depth = depth,
          .fast_fp8_sums = true,
          .epilogue = scales_bias_gelu_residual(output)};
}

Attention attention_of(int size) {
  return {.heads = 12,
          .key_heads = 12,
          .key_size = size,
          .value_size = size,
          .scale = 0.125f,
          .epilogue = unchanged(kBF16)};
}

std::vector<TestStep> sliding_steps() {
  return {
      TestStep(stem(kU8)),
      TestStep({.shape = {1, 9, 9, 58}, .kernel = {3, 3}, .columns = 58}),
      TestStep({.shape = {8, 14, 14, 256}, .kernel = {3, 3}, .columns = 256, .output = kBF16}),
      TestStep({.element = kF32, .shape = {8, 28, 28, 64}, .kernel = {3, 3}, .columns = 128}),
      TestStep({.shape = {8, 28, 28, 240}, .kernel = {5, 5}, .columns = 240, .groups = 240}),
      TestStep({.element = kU8, .shape = {1, 8, 8, 64}, .kernel = {3, 3}, .pool = ScalarOp::kMax}),
      TestStep({.shape = {1, 7, 7, 512},
                .kernel = {7, 7},
                .pads = {0, 0, 0, 0},
                .pool = ScalarOp::kAdd}),
      resampling(kF32, {1, 5, 5, 64}, 1, 2)};
}

class Templates : public WithNvrtc {
 protected:
  // Adds the default among those whose name starts so.
  template <class Call>
  void add(const std::vector<Candidate<Call>>& candidates, std::string_view family = "") {
    const auto found = std::ranges::find_if(
        candidates, [&](const auto& candidate) { return candidate.name.starts_with(family); });
    ASSERT_NE(found, candidates.end()) << family;
    sources_.push_back(found->source);
  }

  void expect_defaults_compile_cleanly(int architecture) {
    const Gpu gpu = typical_gpu(architecture);
    add(product_candidates(product_of(kE4M3, 3072, 768, kE4M3), gpu, kManyRows));
    add(product_candidates(product_of(kBF16, 768, 3072, kBF16), gpu, 197));
    add(product_candidates(product_of(kI8, 768, 768, kI8), gpu, kManyRows));
    add(product_candidates({kE4M3, 1001, 768, false, false, unchanged(kF16)}, gpu, 1));
    add(product_candidates(product_of(kF16, 768, 768, kF16), gpu, kManyRows), "mma");
    add(product_candidates({kF32, 768, 768, true, false, unchanged(kF32)}, gpu, 197));
    add(plain_product_candidates({.epilogue = unchanged(kF32)}, gpu,
                                 {.batches = 1, .rows = 197, .columns = 768}));
    add(attention_candidates(attention_of(64), gpu, {64, 197, 197}));
    Attention bounded = attention_of(64);
    bounded.most_keys = 197;
    add(attention_candidates(bounded, gpu, {64, 197, 197}));
    Attention masked = attention_of(128);
    masked.causal = true;
    masked.masks = {{.kind = MaskKind::kOneRow}};
    add(attention_candidates(masked, gpu, {8, 512, 512}), "mma");
    add(rows_candidates({kManyRows, 768, layer_norm(kBF16, kE4M3, 448)}, gpu));
    add(rows_candidates({1, 50001, layer_norm(kF32, kI8, 127), false}, gpu));
    for (const TestStep& step : sliding_steps()) {
      std::ranges::copy(step.candidates(gpu).at(0).sources, std::back_inserter(sources_));
    }

    const std::vector<Cubin> cubins = compile(sources_, {.architecture = architecture});
    for (size_t i = 0; i < cubins.size(); ++i) {
      EXPECT_EQ(performance_warnings(cubins[i]), "") << sources_[i].text;
      EXPECT_THAT(cubins[i].log, testing::Not(HasSubstr("warning"))) << sources_[i].text;
    }
  }

 private:
  std::vector<Source> sources_;
};

TEST_F(Templates, CompileWithoutSpillsForSm90) { expect_defaults_compile_cleanly(90); }

// `make test-all` runs these.
using OtherArchitectures = Templates;
TEST_F(OtherArchitectures, CompileWithoutSpillsForSm80) { expect_defaults_compile_cleanly(80); }
TEST_F(OtherArchitectures, CompileWithoutSpillsForSm86) { expect_defaults_compile_cleanly(86); }
TEST_F(OtherArchitectures, CompileWithoutSpillsForSm89) { expect_defaults_compile_cleanly(89); }

TEST(Candidates, HaveDistinctNames) {
  std::set<std::string> names;
  for (const auto& one :
       product_candidates(product_of(kBF16, 768, 768, kBF16), typical_gpu(90), 1)) {
    EXPECT_TRUE(names.insert(one.name).second) << one.name;
  }
}

TEST(Candidates, ForSmallGpusFitTheirSharedMemory) {
  const ProductCall call = {197, 256, 0, 256, {{256, 256, 256, 256}, {256}}};
  for (const auto& one :
       product_candidates(product_of(kBF16, 768, 768, kBF16), typical_gpu(86), 197)) {
    EXPECT_THAT(one.name, testing::StartsWith("mma"));
    EXPECT_LE(one.prepare(call).shared_bytes, 99 << 10);
  }
}

TEST(Candidates, RefuseCallsThatBreakTheirContract) {
  const Gpu gpu = typical_gpu(80);
  const auto product = product_candidates({kBF16, 8, 8, false, false, unchanged(kF32)}, gpu, 1)[0];
  const auto error_for = [&](const ProductCall& call) {
    return error_of([&] { product.prepare(call); });
  };
  EXPECT_EQ(product.prepare({.rows = 0}).blocks, 0);
  EXPECT_THAT(error_for({1, 258, 0, 256, {{}, {256}}}), HasSubstr("activations is 2 bytes past"));
  EXPECT_THAT(error_for({1, 256, 9, 256, {{}, {256}}}), HasSubstr("stride"));
  EXPECT_THAT(error_for({1, 256, 0, 256, {}}), HasSubstr("output 0 is missing"));
  EXPECT_THAT(error_for({int64_t{1} << 40, 256, 0, 256, {{}, {256}}}), HasSubstr("number of rows"));

  const auto attention = attention_candidates(attention_of(64), gpu, {})[0];
  EXPECT_THAT(error_of([&] { attention.prepare({.batches = 1, .queries = 1, .keys = 0}); }),
              HasSubstr("at least one key"));
  const auto rows = rows_candidates({1, 8, layer_norm(kF32, kF32)}, gpu)[0];
  EXPECT_THAT(error_of([&] { rows.prepare({.rows = 1, .columns = 9}); }), HasSubstr("rows of 9"));
}

TEST(Candidates, ForAttentionExistOnlyAtSupportedHeadSizes) {
  for (int size = 1; size <= 136; ++size) {
    EXPECT_EQ(attention_candidates(attention_of(size), typical_gpu(86), {}).empty(),
              size % 8 != 0 || size > 128)
        << size;
  }
}

}  // namespace
}  // namespace quench::cuda
