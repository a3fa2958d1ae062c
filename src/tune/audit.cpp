#include "tune/audit.h"

#include <cmath>
#include <utility>

#include "base/fail.h"
#include "tune/agreement.h"

namespace quench {

void Audit::visit(const StepRun& run) {
  const Step& step = run.step();
  if (!seen_.emplace(step.hash, run.sizes()).second) return run.run();
  const DeviceCandidates candidates = ranked_candidates(accelerator_, step, run.sizes(), {});
  if (candidates.empty()) return run.run();
  accelerator_.compile(candidates, INFINITY);
  run.run(*run.bind_through_host());
  const std::vector<Tensor> expected = run.results();
  const Program& program = step.definition->program;
  for (const auto& candidate : candidates) {
    const std::unique_ptr<DeviceKernel> kernel = run.bind(*candidate);
    if (!kernel) continue;
    const std::string label =
        fmt::format("step {} ({}; {} x {}), {}", step.number, summary_of(program),
                    program.space.rows.evaluate(run.sizes()),
                    program.space.columns.evaluate(run.sizes()), candidate->name);
    run.fill_results(std::byte{0x7f});
    const std::vector<Tensor> results = with_context([&] { return findings_ + "\n" + label; },
                                                     [&] {
                                                       run.run(*kernel);
                                                       return run.results();
                                                     });
    if (const auto how = disagreement(results, expected, Tolerance::kDeviceRounding))
      findings_ += fmt::format("\n{}: {}", label, *how);
  }
  run.run();
}

void Audit::report() {
  if (findings_.empty()) return;
  fail(ErrorCode::kInternal, "kernels differ from the CPU's:{}", std::exchange(findings_, {}));
}

}  // namespace quench
