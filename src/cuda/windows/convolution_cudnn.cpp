// cuDNN leaves a convolution's sums in the workspace, and a kernel of ours finishes them.
#include "base/checked.h"
#include "cuda/libraries/cudnn.h"
#include "cuda/windows/convolution_operands.h"

namespace quench::cuda {
namespace {

bool is_dense(const Geometry& geometry) {
  int64_t step = geometry.channels;
  for (const SlidingAxis& axis : geometry.axes) {
    if (axis.size > 1 && axis.step != step) return false;
    step *= axis.size;
  }
  return geometry.channel_step == 1 && (geometry.batch == 1 || geometry.batch_step == step);
}

}  // namespace

std::vector<StepCandidate> cudnn_convolutions(const StepRequest& request, const SlidingStep& step) {
  const CudnnConvolution::Problem problem = {step.geometry, step.x.dtype, step.columns, step.groups,
                                             step.tf32};
  if (!step.weights || !step.weights->values || step.weights->origin.dtype != step.x.dtype ||
      step.x.offset != 0 || !is_dense(step.geometry) || !CudnnConvolution::suits(problem)) {
    return {};
  }
  const std::optional<Generated> epilogue = generate_elementwise(request, step.x.dtype);
  if (!epilogue) return {};
  const StepCandidate finish = as_step(elementwise_candidates(*epilogue, step.gpu)[0], *epilogue);
  const int64_t channels = step.geometry.channels / step.groups;
  const ConvolutionOperands operands(step, {1, channels, channels});
  StepCandidate candidate = {"cudnn", finish.sources, {}, 0, operands.derived()};
  const size_t sums_bytes =
      round_up(int64_t{step.rows} * step.columns * bytes_of(step.x.dtype), 256);
  const auto library = std::make_shared<std::optional<CudnnConvolution>>();
  candidate.set_up = [=](const Device& device) -> std::optional<size_t> {
    return sums_bytes + library->emplace(device, problem).workspace_bytes();
  };
  candidate.enqueue = [=, x = step.x](const StepCall& call) {
    library->value().launch(call.stream, {x.in(call), operands.weights(call), call.workspace,
                                          call.workspace + sums_bytes});
    finish.enqueue(call);
  };
  return {candidate};
}

}  // namespace quench::cuda
