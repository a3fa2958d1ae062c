// A convolution or a pool at known sizes, and the families of kernels that can run one.
#pragma once

#include "cuda/generate.h"
#include "cuda/kernels/sliding_parameters.cuh"
#include "cuda/windows/geometry.h"

namespace quench::cuda {

// Where an operand's first element is.
struct Origin {
  DType dtype = DType::kF32;
  int input = 0;
  // In elements.
  int64_t offset = 0;

  Address in(const StepCall& call) const { return call.inputs[input] + offset * size_of(dtype); }
};

// [depth, columns], with strides in elements.
struct SlidingWeights {
  Origin origin;
  int64_t depth = 0;
  int64_t row = 0;
  int64_t column = 0;
  // Their plain values, if they are constant.
  std::function<Tensor()> values;
};

struct SlidingStep {
  Gpu gpu;
  bool tf32 = false;
  Origin x;
  // An axis with one position has a step of 0.
  Geometry geometry;
  int spatial = 1;
  // Whether the window's size is the same in every run.
  bool has_fixed_kernel = true;
  // A pool has none.
  std::optional<SlidingWeights> weights = {};
  bool takes_largest = false;
  int groups = 1;
  int zero_point = 0;
  DType sum = DType::kF32;
  int rows = 0;
  int columns = 0;
  Generated epilogue = {};
};

// Nothing if no kernel could run it.
std::optional<SlidingStep> sliding_step_of(const StepRequest& request);

// The types and the zero point, as kernels without tensor cores take them, and kSpatial.
Config sliding_config(const SlidingStep& step);

// A candidate of one such kernel. The call fills in the addresses of `parameters`.
StepCandidate sliding_candidate(const SlidingStep& step, std::string name, Source source,
                                const Launch& launch, const SlidingParameters& parameters = {});

// Each has its default first, and is empty where it does not apply.
std::vector<StepCandidate> channelwise_candidates(const SlidingStep& step);
std::vector<StepCandidate> first_layer_candidates(const SlidingStep& step);
std::vector<StepCandidate> tensor_core_convolutions(const SlidingStep& step);
std::vector<StepCandidate> plain_convolutions(const SlidingStep& step);
std::vector<StepCandidate> cudnn_convolutions(const StepRequest& request, const SlidingStep& step);

}  // namespace quench::cuda
