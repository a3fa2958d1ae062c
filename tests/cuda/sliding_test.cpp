// Convolutions, pools and resampling against the reference evaluator.
#include <random>

#include "base/arrays.h"
#include "cuda/libraries/cudnn.h"
#include "cuda/on_gpu.h"
#include "cuda/sliding_layers.h"
#include "cuda/windows/geometry.h"
#include "ir/compose.h"

namespace quench::cuda {
namespace {

using enum DType;

constexpr ScalarOp kMax = ScalarOp::kMax;
constexpr ScalarOp kAdd = ScalarOp::kAdd;

// Checks are gathered and run at the end of a test, so that their kernels compile side by side.
class Slidings : public OnGpu {
 protected:
  // The first candidate of that family, and then every `step`-th.
  void check(const TestStep& test, const Gpu& gpu, std::string_view family, size_t step = 100) {
    std::vector<StepCandidate> candidates = test.candidates(gpu);
    std::erase_if(candidates, [&](const auto& one) { return !one.name.starts_with(family); });
    ASSERT_FALSE(candidates.empty()) << family << " for " << test.description();
    Check& added = checks_.emplace_back(Check{test, {}});
    for (size_t i = 0; i < candidates.size(); i += step) added.candidates.push_back(candidates[i]);
  }

  // With Hopper's instructions where there are any, and without.
  void check_tensor_cores(const Layer& layer, size_t step = 100) {
    const TestStep test(layer);
    if (device().gpu().has_wgmma()) check(test, small_gpu(), "conv wgmma", step);
    check(test, oldest_gpu(), "conv mma", step);
  }

  void TearDown() override {
    if (checks_.empty()) return;
    std::vector<Source> sources;
    for (const Check& one : checks_) {
      for (const StepCandidate& candidate : one.candidates) {
        sources.insert(sources.end(), candidate.sources.begin(), candidate.sources.end());
      }
    }
    const std::vector<Kernel> kernels = load(sources);
    std::span<const Kernel> rest = kernels;
    for (const Check& one : checks_) {
      const Tensor expected = one.test.reference_result();
      for (const StepCandidate& candidate : one.candidates) {
        const Output output = make_output(expected.dtype(), expected.size());
        run(one.test, candidate, rest.first(candidate.sources.size()), output.address);
        EXPECT_TRUE(agree(expected.dtype(), take(output), to_doubles(expected), 0))
            << candidate.name << " for " << one.test.description();
        rest = rest.subspan(candidate.sources.size());
      }
    }
  }

 private:
  struct Check {
    TestStep test;
    std::vector<StepCandidate> candidates;
  };

  void run(const TestStep& test, const StepCandidate& candidate, std::span<const Kernel> kernels,
           Address output) {
    const auto on_device = [&](const Tensor& tensor) {
      return upload(tensor.dtype(), to_doubles(tensor));
    };
    std::vector<Address> inputs;
    std::vector<Address> derived;
    for (const Tensor& tensor : test.stored_inputs()) inputs.push_back(on_device(tensor));
    for (const DerivedWeights& one : candidate.derived) derived.push_back(on_device(one.make()));
    const Output workspace = make_output(
        kU8, candidate.set_up ? candidate.set_up(device()).value() : candidate.workspace_bytes);
    const Direction direction = ++runs_ % 2 == 0 ? Direction::kForwards : Direction::kBackwards;
    const StepCall call = {stream(),          kernels, inputs, {&output, 1}, derived,
                           workspace.address, 0,       0,      direction};
    LaunchGraph(stream(), [&] { candidate.enqueue(call); }).launch(stream());
    take(workspace);
  }

  std::vector<Check> checks_;
  int runs_ = 0;
};

TEST_F(Slidings, EveryTensorCoreCandidateIsRight) {
  check_tensor_cores({.shape = {5, 13, 11, 64}, .kernel = {3, 3}, .columns = 64, .output = kBF16},
                     1);
  // Few rows and a whole GPU call for narrow tiles, and for splitting the depth.
  check(TestStep({.shape = {1, 7, 7, 128}, .kernel = {3, 3}, .columns = 96}), device().gpu(),
        "conv", 2);
}

TEST_F(Slidings, TensorCoresTakeEachType) {
  for (const DType element : {kF16, kF32, kE4M3, kU8}) {
    check_tensor_cores({.element = element,
                        .shape = {3, 9, 10, 64},
                        .kernel = {3, 3},
                        .columns = 40,
                        .strides = {2, 1},
                        .tf32 = true,
                        .has_nan = is_float(element)});
  }
  check_tensor_cores({.shape = {1, 9, 10, 32}, .kernel = {3, 3}, .columns = 7, .weights = kI8});
}

TEST_F(Slidings, TensorCoresTakeAnyNumberOfChannels) {
  for (const int64_t channels : {7, 16, 24, 58, 80}) {
    check_tensor_cores(
        {.shape = {2, 9, 8, channels}, .kernel = {3, 3}, .columns = 24, .has_nan = true});
  }
}

TEST_F(Slidings, TensorCoresTakeAnyWindow) {
  check_tensor_cores({.shape = {2, 14, 17, 32},
                      .kernel = {2, 3},
                      .columns = 16,
                      .strides = {3, 2},
                      .dilations = {2, 3},
                      .pads = {0, 4, 3, 1}});
  check_tensor_cores({.shape = {3, 1, 1, 32}, .kernel = {2, 3}, .columns = 16});
  check_tensor_cores(
      {.shape = {2, 700, 16}, .kernel = {3}, .columns = 16, .dilations = {300}, .pads = {600, 0}});
  check_tensor_cores({.shape = {2, 90, 16}, .kernel = {40}, .columns = 16, .strides = {3}});
  check_tensor_cores(
      {.shape = {2, 5, 6, 7, 16}, .kernel = {3, 2, 3}, .columns = 16, .strides = {2, 1, 2}});
  check_tensor_cores({.shape = {2, 9, 8, 5}, .kernel = {3, 3}, .columns = 16, .dilations = {1, 2}});
  // Beyond what the copy engine can describe.
  check(TestStep({.shape = {1, 40, 25, 16}, .kernel = {11, 2}, .columns = 16, .strides = {10, 1}}),
        small_gpu(), "conv mma");
}

TEST_F(Slidings, TensorCoresTakeWideGroupsAndMergeNarrowOnesOfBytes) {
  check_tensor_cores(
      {.shape = {2, 9, 8, 48}, .kernel = {3, 3}, .columns = 192, .groups = 3, .has_nan = true}, 4);
  for (const int64_t zero_point : {0, 9}) {
    check_tensor_cores({.element = kU8,
                        .shape = {2, 9, 8, 96},
                        .kernel = {3, 3},
                        .columns = 192,
                        .groups = 24,
                        .zero_point = zero_point});
  }
  check_tensor_cores(
      {.element = kU8, .shape = {2, 20, 18}, .kernel = {3}, .columns = 9, .groups = 3});
}

TEST_F(Slidings, FirstLayersReadPlanesAndSpreadNoNan) {
  for (const DType element : {kBF16, kF32, kE4M3, kU8}) {
    check(TestStep(stem(element)), small_gpu(), "first layer", element == kBF16 ? 1 : 3);
    Layer wider = stem(element);
    wider.shape.back() = 5;
    check_tensor_cores(wider);
  }
  check(TestStep({.element = kF16,
                  .shape = {9, 10, 75, 1},
                  .kernel = {3, 2},
                  .columns = 83,
                  .dilations = {2, 1},
                  .pads = {3, 0, 0, 1},
                  .has_nan = true}),
        oldest_gpu(), "first layer");
  check(TestStep({.element = kU8,
                  .shape = {1, 30, 33, 3},
                  .kernel = {11, 11},
                  .columns = 10,
                  .strides = {4, 3},
                  .zero_point = 7,
                  .output = kU8}),
        oldest_gpu(), "first layer");
}

TEST_F(Slidings, PaddingAddsNothingAtAnyZeroPoint) {
  Layer layer = {
      .element = kU8, .shape = {2, 7, 9, 32}, .kernel = {3, 3}, .columns = 32, .zero_point = 131};
  check_tensor_cores(layer);
  layer.groups = 32;
  check(TestStep(layer), small_gpu(), "strips");
  layer.groups = 4;
  layer.has_constant_weights = false;
  check(TestStep(layer), small_gpu(), "conv plain");
  layer.has_constant_weights = true;
  layer.groups = 1;
  layer.pads = {0, 0, 0, 0};
  check_tensor_cores(layer);
}

TEST_F(Slidings, ProductsReadRowsAlongSeveralAxes) {
  const auto anchor = [](TestStep& step, Builder& b) {
    const Value x = step.input(b, kBF16, {3, 9, 12, 64}, -2, 2);
    const Value rows = slice(slice(x, {1, 0, 5, 2}), {2, 1, 6, 2});
    return b.add(MatMul{.summing = {.in_f32 = true}}, {rows, step.weights(b, kBF16, {64, 48})});
  };
  for (const Gpu& gpu : {small_gpu(), oldest_gpu()}) check({anchor, kBF16}, gpu, "conv");
}

TEST_F(Slidings, ThePlainKernelTakesAllElse) {
  const Layer layers[] = {
      {.element = kF32, .shape = {9, 12, 11, 8}, .kernel = {3, 3}, .columns = 128},
      {.element = kF32, .shape = {1, 3, 4, 36}, .kernel = {3, 3}, .columns = 19, .has_nan = true},
      {.shape = {2, 9, 9, 24}, .kernel = {3, 2}, .columns = 12, .strides = {1, 2}, .groups = 3}};
  for (const Layer& layer : layers) check(TestStep(layer), small_gpu(), "conv plain", 1);
  for (const DType element : {kF32, kF64, kI32}) {
    check(TestStep({.element = element,
                    .shape = {2, 4, 5, 6, 3},
                    .kernel = {2, 3, 2},
                    .columns = 5,
                    .dilations = {2, 1, 1},
                    .is_planar = true,
                    .has_constant_weights = false}),
          small_gpu(), "conv plain");
  }
  check(TestStep({.shape = {2, 5, 0}, .kernel = {3}, .columns = 4}), small_gpu(), "conv plain");
}

TEST_F(Slidings, EveryDepthwiseCandidateIsRight) {
  check(TestStep({.shape = {2, 9, 13, 24},
                  .kernel = {3, 3},
                  .columns = 24,
                  .groups = 24,
                  .has_nan = true}),
        small_gpu(), "strips", 1);
  const TestStep dilated({.element = kF32,
                          .shape = {2, 9, 13, 6},
                          .kernel = {5, 5},
                          .columns = 6,
                          .strides = {2, 2},
                          .dilations = {1, 2},
                          .groups = 6});
  for (const char* family : {"strips", "teams"}) check(dilated, small_gpu(), family, 1);
  check(TestStep({.element = kE4M3,
                  .shape = {2, 50, 5},
                  .kernel = {31},
                  .columns = 5,
                  .groups = 5,
                  .is_planar = true}),
        small_gpu(), "teams", 1);
}

TEST_F(Slidings, PoolsDoNotCountTheirPadding) {
  for (const DType element : {kF32, kF64, kF16, kBF16, kE4M3, kU8, kI8}) {
    check(TestStep({.element = element,
                    .shape = {2, 9, 12, 32},
                    .kernel = {2, 2},
                    .strides = {2, 2},
                    .pool = kMax,
                    .has_nan = is_float(element)}),
          small_gpu(), "strips", 2);
  }
  check(TestStep({.element = kF32, .shape = {2, 4, 5, 6, 3}, .kernel = {2, 2, 3}, .pool = kAdd}),
        small_gpu(), "strips", 1);
}

TEST_F(Slidings, TeamsShareLargeWindows) {
  const Extents none = {0, 0, 0, 0};
  for (const bool is_planar : {false, true}) {
    check(TestStep({.shape = {3, 7, 7, 40},
                    .kernel = {7, 7},
                    .pads = none,
                    .is_planar = is_planar,
                    .pool = kAdd}),
          small_gpu(), "teams", 1);
  }
  check(TestStep({.element = kF32,
                  .shape = {1, 70, 60, 3},
                  .kernel = {70, 60},
                  .pads = none,
                  .pool = kAdd}),
        small_gpu(), "teams", 1);
  check(TestStep({.element = kU8, .shape = {2, 9, 9, 16}, .kernel = {5, 5}, .pool = kMax}),
        small_gpu(), "teams");
}

TEST_F(Slidings, RandomLayersAreRight) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    check(TestStep(random_layer(seed)), seed % 3 == 0 ? oldest_gpu() : small_gpu(), "");
  }
}

TEST_F(Slidings, ResampleAlongEachAxis) {
  for (const int64_t axis : {0, 1, 2, 3}) {
    check(resampling(kF32, {3, 5, 7, 8}, axis, 2), small_gpu(), "resample");
  }
  check(resampling(kBF16, {2, 5, 24}, 1, 4), small_gpu(), "resample");
  check(resampling(kF64, {9}, 0, 5), small_gpu(), "resample");
  check(resampling(kF32, {4, 3}, 0, 1), small_gpu(), "resample");
}

TEST_F(Slidings, CudnnGivesTheSameSums) {
  const std::string error = error_of(cudnn_version);
  if (!error.empty()) GTEST_SKIP() << error.substr(0, error.find('\n'));
  const Layer layers[] = {
      {.shape = {2, 9, 8, 32}, .kernel = {3, 3}, .columns = 16, .strides = {2, 1}},
      {.element = kF32, .shape = {2, 9, 8, 12}, .kernel = {3, 1}, .columns = 8, .groups = 2},
      {.element = kF16, .shape = {2, 20, 8}, .kernel = {5}, .columns = 8},
      {.element = kF32, .shape = {1, 4, 5, 6, 8}, .kernel = {3, 3, 3}, .columns = 8, .tf32 = true}};
  for (const Layer& layer : layers) check(TestStep(layer), small_gpu(), "cudnn");
}

TEST(Divisors, AgreeWithDivision) {
  std::mt19937 random(1);
  for (int i = 0; i < 20000; ++i) {
    const int value = 1 + static_cast<int>(random() % (1U << random() % 31));
    const Divisor divisor = divisor_of(value, "tests");
    const uint64_t largest = INT32_MAX;
    for (const uint64_t number : {largest, largest / value * value - 1, random() % largest}) {
      ASSERT_EQ(2 * number * divisor.multiplier >> 32 >> divisor.shift, number / value) << value;
    }
  }
}

}  // namespace
}  // namespace quench::cuda
