// Times on the target: of whole models, and of each unit in each form.
#pragma once

#include "plan/runner.h"
#include "search/mixture.h"

namespace quench {

// A model that is ready to run.
struct Contender {
  Contender(Plan lowered, int threads, Choices tuned = {})
      : plan(std::move(lowered)), choices(std::move(tuned)), runner(plan, choices, threads) {}
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;

  Plan plan;
  Choices choices;
  Runner runner;
};

struct Stopping {
  // Rounds go on for at least this long, and to five of them unless that takes ten times as long.
  double seconds = 0;
  // Called before each run. It may throw.
  std::function<void()> check;
};

// From rounds in which they take turns: the first one's median, and for the others that times their
// median ratio to it, which a machine's drift leaves alone.
std::vector<double> time_models(std::span<Runner* const> models, std::span<const Tensor> inputs,
                                const Stopping& stopping);

// Forms without their noise. Each scheme runs as a whole model, whose steps count for the unit of
// the next product, and so bring that unit's conversions with them. A static scheme also runs with
// every other unit in float, both ways round, which shows what a border costs.
std::vector<Forms> time_forms(
    const Menu& menu, const std::function<std::unique_ptr<Contender>(const Assignment&)>& build,
    Contender& in_float, std::span<const Tensor> inputs, const Stopping& stopping);

}  // namespace quench
