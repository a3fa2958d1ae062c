// Steps around convolutions, pools and resamplings. Their data are small integers, so that every
// type holds them and every order of a sum gives the same result.
#pragma once

#include "cuda/step.h"
#include "ir/builder.h"

namespace quench::cuda {

struct Layer {
  DType element = DType::kBF16;
  // [N, spatial.., C]
  Extents shape;
  Extents kernel;
  int64_t columns = 0;
  // Empty for ones; for pads, half the kernel at each end.
  Extents strides = {};
  Extents dilations = {};
  Extents pads = {};
  int64_t groups = 1;
  int64_t zero_point = 0;
  // Stored channels-first.
  bool is_planar = false;
  bool tf32 = false;
  bool has_constant_weights = true;
  std::optional<DType> weights = {};
  std::optional<ScalarOp> pool = {};
  DType output = DType::kF32;
  // One input is NaN, which must reach only the windows that cover it.
  bool has_nan = false;
};

class TestStep {
 public:
  explicit TestStep(const Layer& layer);
  TestStep(const std::function<Value(TestStep&, Builder&)>& anchor, DType output);

  // For the constructor's function. The values are from `low` to `high`.
  Value input(Builder& b, DType dtype, const Extents& shape, int low, int high);
  // The same, but constant and stored as the back end would.
  Value weights(Builder& b, DType dtype, const Extents& shape, bool is_depthwise = false);

  std::vector<StepCandidate> candidates(const Gpu& gpu) const;
  // As the device holds them.
  std::vector<Tensor> stored_inputs() const;
  Tensor reference_result() const;
  std::string description() const;

 private:
  Value add_layer(Builder& b, const Layer& layer);

  std::vector<Tensor> inputs_;
  std::vector<std::optional<Const>> constants_;
  std::shared_ptr<const StepDefinition> step_;
  bool tf32_ = false;
};

// ResNet's first layer, on a small image.
Layer stem(DType element);
Layer random_layer(unsigned seed);
// To 12 positions, some of whose indices lie beyond the ends.
TestStep resampling(DType element, const Extents& shape, int64_t axis, int64_t taps);

}  // namespace quench::cuda
