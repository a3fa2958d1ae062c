#include "plan/bound_segment.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/bind.h"
#include "ir/evaluate.h"

namespace quench {

BoundSegment::BoundSegment(const Plan& plan, const Segment& segment, const Choices& choices,
                           Workspace& workspace, const BoundSegment* earlier) {
  for (const std::string& symbol : segment.symbols)
    key.push_back(sizes[symbol] = workspace.sizes.at(symbol));
  check_known(segment.checks, sizes);
  memory = plan_memory(plan, segment, sizes);
  for (const ValueId value : segment.generated) {
    const Tensor tensor = evaluate_op(plan.graph.producer(value).op, {}, sizes)[0];
    generated.push_back(workspace.queue ? on_device(tensor, *workspace.queue) : tensor);
  }
  if (plan.accelerator) {
    const auto steps = std::span(plan.steps).first(segment.end_step).subspan(segment.first_step);
    kernels = bind_on_device(*plan.accelerator, steps, sizes, choices, workspace);
    return;
  }
  for (size_t i = segment.first_step; i < segment.end_step; ++i) {
    const Step& step = plan.steps[i];
    if (step.twin) {
      kernels.push_back(kernels[*step.twin - segment.first_step]);
      continue;
    }
    const auto is_same = [&](const std::string& symbol) {
      return earlier->sizes.at(symbol) == sizes.at(symbol);
    };
    if (earlier != nullptr && std::ranges::all_of(step.symbols, is_same)) {
      kernels.push_back(earlier->kernels[kernels.size()]);
      continue;
    }
    const int64_t rows = step.definition->program.space.rows.evaluate(sizes);
    kernels.push_back(bind(step, choices.find(step, rows, workspace.pool.threads()), workspace));
  }
}

std::unique_ptr<BoundKernel> BoundSegment::bind(const Step& step, size_t candidate,
                                                Workspace& workspace) const {
  std::unique_ptr<BoundKernel> kernel = with_context(
      [&] { return "node " + label_of(step.sources); },
      [&] { return step.candidates[candidate].bind(sizes, workspace.pool.threads()); });
  workspace.reserve_scratch(kernel->scratch_bytes());
  return kernel;
}

}  // namespace quench
