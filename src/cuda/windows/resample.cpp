// Configurations of kernels/resample.cuh.
#include <numeric>

#include "base/checked.h"
#include "cuda/steps.h"
#include "cuda/windows/sliding_step.h"

namespace quench::cuda {
namespace {

struct BoundOperand {
  Origin origin;
  BoundAccess access;

  BoundOperand(const Operand& operand, const Bindings& sizes)
      : access(bound_access(operand, sizes)) {
    origin = {operand.dtype, operand.input, access.offset};
  }

  StridedMatrix matrix_in(const StepCall& call) const {
    return {origin.in(call), access.strides[0], access.strides[1]};
  }
};

// The neighbouring results of a thread. Unless they lie along the axis, so do their inputs.
int run_of(const BoundOperand& x, int64_t columns, bool along_last_axis) {
  int64_t run = std::gcd(std::min(kLongestRun, 16 / bytes_of(x.origin.dtype)), columns);
  if (along_last_axis) return static_cast<int>(std::min<int64_t>(run, 4));
  if (x.access.strides.back() != 1) return 1;
  for (size_t i = 0; i + 1 < x.access.shape.size(); ++i) {
    if (x.access.shape[i] > 1) run = std::gcd(run, x.access.strides[i]);
  }
  return static_cast<int>(std::gcd(run, x.access.offset));
}

}  // namespace

std::vector<StepCandidate> resample_steps(const StepRequest& request) {
  const Anchor& anchor = *request.step->program.anchor;
  const Extents shape = evaluate(anchor.result.shape, request.sizes);
  const int rank = static_cast<int>(shape.size());
  const std::optional<Generated> epilogue = generate_epilogue(request);
  if (!epilogue || rank > kMostResampledAxes) return {};
  const BoundOperand x(anchor.operands[0], request.sizes);
  const BoundOperand indices(anchor.operands[1], request.sizes);
  const BoundOperand weights(anchor.operands[2], request.sizes);
  const int64_t axis = std::get<Resample>(anchor.op).axis;
  const int run = run_of(x, shape.back(), axis == rank - 1);

  ResampleParameters parameters = {};
  for (int i = 0; i < rank; ++i) {
    parameters.sizes[i] = divisor_of(shape[rank - 1 - i] / (i == 0 ? run : 1), "positions");
    parameters.steps[i] = x.access.strides[rank - 1 - i];
  }
  parameters.last = x.access.shape[axis] - 1;
  parameters.columns = checked_size(shape.back(), "columns");
  parameters.items = checked_size(element_count(shape) / run, "runs of results");
  const Config config = Config()
                            .type("Element", x.origin.dtype)
                            .integer("kRank", rank)
                            .integer("kAxis", rank - 1 - axis)
                            .integer("kTaps", checked_size(indices.access.shape[1], "taps"))
                            .integer("kRun", run);
  const auto enqueue = [=](const StepCall& call) {
    auto filled = std::make_shared<ResampleParameters>(parameters);
    filled->x = x.origin.in(call);
    filled->indices = indices.matrix_in(call);
    filled->weights = weights.matrix_in(call);
    filled->functor = epilogue->arguments(call);
    filled->direction = call.direction;
    call.kernels[0].launch(
        call.stream,
        {.blocks = ceil_div(parameters.items, 256), .threads = 256, .parameters = filled});
  };
  return {{"resample",
           {instantiate_with_epilogue("resample", request.gpu, config, epilogue->functor)},
           enqueue}};
}

}  // namespace quench::cuda
