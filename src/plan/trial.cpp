#include "plan/trial.h"

#include <unordered_set>

#include "base/stopwatch.h"

namespace quench {
namespace {

constexpr double kMostSecondsRepeating = 1;

struct GivenUp : std::exception {};

}  // namespace

void run_trial(Runner& runner, std::span<const Tensor> inputs, const StepHook& visit) {
  std::unordered_set<const Step*> seen;
  const Stopwatch stopwatch;
  double latest_news = 0;
  runner.set_hook([&](const StepRun& run) {
    visit(run);
    if (seen.insert(&run.step()).second) latest_news = stopwatch.seconds();
    if (stopwatch.seconds() > latest_news + kMostSecondsRepeating) throw GivenUp();
  });
  const auto unhook = [](Runner* hooked) { hooked->set_hook({}); };
  const std::unique_ptr<Runner, decltype(unhook)> guard(&runner);
  try {
    runner.run(inputs);
  } catch (const GivenUp&) {
    return;
  }
}

}  // namespace quench
