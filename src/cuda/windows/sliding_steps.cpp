// Which kernels compete for a convolution or a pool.
#include "cuda/steps.h"
#include "cuda/windows/sliding_step.h"

namespace quench::cuda {

std::vector<StepCandidate> sliding_steps(const StepRequest& request) {
  const std::optional<SlidingStep> step = sliding_step_of(request);
  if (!step) return {};
  std::vector<StepCandidate> candidates = channelwise_candidates(*step);
  // cuDNN took 20 to 30 times as long on depthwise convolutions.
  if (!candidates.empty()) return candidates;
  for (const auto family : {first_layer_candidates, tensor_core_convolutions, plain_convolutions}) {
    if (candidates.empty()) candidates = family(*step);
  }
  // It is the best hope only where we have no tensor cores, as for narrow groups of floats.
  const bool is_plain = candidates.front().name.starts_with("conv plain");
  const std::vector<StepCandidate> rivals = cudnn_convolutions(request, *step);
  candidates.insert(is_plain ? candidates.begin() + 1 : candidates.end(), rivals.begin(),
                    rivals.end());
  return candidates;
}

}  // namespace quench::cuda
