#include "cuda/steps.h"

#include "cuda/generate.h"

namespace quench::cuda {
namespace {

std::vector<StepCandidate> program_steps(const StepRequest& request) {
  const bool by_rows = needs_rows(request.step->program);
  const std::optional<Generated> generated =
      by_rows ? generate_rows(request) : generate_elementwise(request);
  if (!generated) return {};
  std::vector<StepCandidate> steps;
  const auto candidates_of = by_rows ? rows_candidates : elementwise_candidates;
  for (RowsCandidate& candidate : candidates_of(*generated, request.gpu)) {
    steps.push_back(as_step(std::move(candidate), *generated));
  }
  return steps;
}

}  // namespace

BoundAccess bound_access(const Operand& operand, const Bindings& sizes) {
  return quench::bind(operand.access, sizes, operand.input_size.evaluate(sizes));
}

std::vector<StepCandidate> step_candidates(const StepRequest& request) {
  const std::optional<Anchor>& anchor = request.step->program.anchor;
  if (!anchor) return program_steps(request);
  if (is_any<MatMul>(anchor->op)) return product_steps(request);
  if (is_any<GroupedMatMul>(anchor->op)) return nibble_steps(request);
  if (is_any<quench::Attention, RaggedAttention>(anchor->op)) return attention_steps(request);
  if (is_any<Conv, Pool>(anchor->op)) return sliding_steps(request);
  if (is_any<Resample>(anchor->op)) return resample_steps(request);
  return {};
}

// [K, N] lies as [N, K].
Layout weight_layout(DType /*dtype*/, const Extents& shape) {
  return {{1, shape[1]}, {0, shape[0]}};
}

}  // namespace quench::cuda
