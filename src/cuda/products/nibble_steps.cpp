// Which kernels compete for a GroupedMatMul.
#include <algorithm>

#include "cuda/generate.h"
#include "cuda/products/nibble_product.h"
#include "cuda/products/product_steps.h"
#include "cuda/steps.h"
#include "ir/nibble_weights.h"

namespace quench::cuda {
namespace {

// Up to here, unpacking weights in each tile of rows takes less than a pass over them.
constexpr int kSomeRows = 48;

// None unless its constants lie in panels.
std::optional<NibbleProduct> product_of(const StepDefinition& step, const Functor& epilogue) {
  const std::vector<Operand>& operands = step.program.anchor->operands;
  const auto constant = [&](size_t i) -> const auto& { return step.constants[operands[i].input]; };
  const auto lies_in = [&](size_t i, Layout (*layout_for)(const Extents&)) {
    return constant(i) && constant(i)->layout == layout_for(evaluate(operands[i].access.shape, {}));
  };
  const bool has_one_zero_point = constant(3) && constant(3)->stored.size() == 1;
  if (!lies_in(1, nibble_panels) || !lies_in(2, group_panels) ||
      (!has_one_zero_point && !lies_in(3, group_panels)))
    return std::nullopt;
  return NibbleProduct{operands[0].dtype,
                       operands[2].dtype,
                       operands[1].access.shape[0].constant(),
                       std::get<GroupedMatMul>(step.program.anchor->op).group,
                       has_one_zero_point
                           ? std::optional<int>(constant(3)->stored.elements<uint8_t>()[0])
                           : std::nullopt,
                       epilogue};
}

}  // namespace

std::vector<StepCandidate> nibble_steps(const StepRequest& request) {
  const std::optional<Matrices> matrices = matrices_of(request);
  const std::optional<Generated> epilogue = generate_epilogue(request);
  if (!matrices || !epilogue) return {};
  const std::optional<NibbleProduct> product = product_of(*request.step, epilogue->functor);
  if (!product) return {};
  const std::vector<Operand>& operands = request.step->program.anchor->operands;
  const auto call_of = [matrices = *matrices, epilogue = *epilogue, scales = operands[2].input,
                        zero_points = operands[3].input](const StepCall& call) {
    NibbleProductParameters parameters = {matrices.in(call), call.inputs[scales],
                                          call.inputs[zero_points]};
    parameters.product.functor = epilogue.arguments(call);
    return parameters;
  };

  std::vector<StepCandidate> steps = product_steps(request, widened(*matrices), *epilogue);
  const StepCandidate unpack =
      as_step(nibble_unpacker(*product, request.gpu), [call_of](const StepCall& call) {
        NibbleProductParameters parameters = call_of(call);
        parameters.product.functor.outputs[0] = call.workspace;
        return parameters;
      });
  for (StepCandidate& step : steps) take_weights_from(unpack, *matrices, step);
  std::vector<StepCandidate> direct;
  for (NibbleCandidate& one : nibble_product_candidates(*product, request.gpu, matrices->shape))
    direct.push_back(as_step(std::move(one), call_of));
  const bool comes_first = matrices->shape.rows <= kSomeRows || steps.empty();
  steps.insert(steps.begin() + (comes_first ? 0 : 1), direct.begin(), direct.end());
  return steps;
}

}  // namespace quench::cuda
