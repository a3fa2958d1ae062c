#include <algorithm>
#include <set>

#include "api/model_state.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "plan/trial.h"
#include "quench/measure.h"
#include "tune/timing_lock.h"

namespace quench {
namespace {

// Long enough for the clock rate to settle, and for all threads to be awake.
constexpr double kWarmUpSeconds = 0.1;
constexpr double kDefaultSeconds = 2;
constexpr double kSecondsFromHost = 0.25;
constexpr int64_t kFewestDefaultRuns = 5;
constexpr int64_t kMostDefaultRuns = 10'000;
// A device is given calls in a row, so that it never waits for the host.
constexpr int64_t kCallsInARow = 50;

// Makes at most that many calls, and gives the seconds of each.
using Calls = std::function<std::vector<double>(int64_t most)>;

// In order.
std::vector<double> milliseconds_of(const Calls& calls, std::optional<int64_t> runs,
                                    double seconds) {
  // The first compiles and allocates.
  calls(1);
  for (const Stopwatch warming; warming.seconds() < kWarmUpSeconds;) calls(2);
  std::vector<double> times;
  const int64_t most = runs.value_or(kMostDefaultRuns);
  const Stopwatch total;
  while (std::ssize(times) < most &&
         (runs || std::ssize(times) < kFewestDefaultRuns || total.seconds() < seconds)) {
    for (const double time : calls(std::min(most - std::ssize(times), std::ssize(times) + 1)))
      times.push_back(time * 1e3);
  }
  std::ranges::sort(times);
  return times;
}

Timing summarize(std::span<const double> times) {
  const size_t count = times.size();
  return {.median_ms = (times[(count - 1) / 2] + times[count / 2]) / 2,
          .min_ms = times[0],
          .p90_ms = times[(count * 9 + 9) / 10 - 1],
          .runs = std::ssize(times)};
}

Timing time_on_device(Runner& runner, std::span<const Tensor> inputs, std::optional<int64_t> runs) {
  Queue& queue = *runner.queue();
  std::vector<Tensor> copies;
  for (const Tensor& input : inputs) copies.push_back(on_device(input, queue));
  const Calls calls = [&](int64_t most) {
    // The first call finds the device idle, so its time includes the host's.
    std::vector<double> times = queue.time(static_cast<int>(std::min(most, kCallsInARow)) + 1,
                                           [&] { runner.run_on_device(copies); });
    times.erase(times.begin());
    return times;
  };
  return summarize(milliseconds_of(calls, runs, kDefaultSeconds));
}

}  // namespace

Timing benchmark(const Model& model, const Record& inputs, const BenchmarkOptions& options) {
  if (options.runs && *options.runs < 1)
    fail(ErrorCode::kInvalidArgument, "cannot time {} runs", *options.runs);
  const std::vector<Tensor> tensors = inputs_for(model, inputs);
  Runner runner(model.state().plan, model.state().choices, options.threads);
  const Calls from_host = [&](int64_t /*most*/) {
    const Stopwatch stopwatch;
    runner.run(tensors);
    return std::vector{stopwatch.seconds()};
  };
  Timing timing;
  if (runner.queue() == nullptr) {
    timing = summarize(milliseconds_of(from_host, options.runs, kDefaultSeconds));
  } else {
    runner.run(tensors);
    const TimingLock lock;
    timing = time_on_device(runner, tensors, options.runs);
    timing.host_median_ms = summarize(milliseconds_of(from_host, {}, kSecondsFromHost)).median_ms;
  }
  timing.threads = runner.threads();
  for (const StepInfo& step : model.steps(inputs, runner.threads())) timing.macs += step.macs;
  return timing;
}

std::vector<double> time_steps(const Model& model, const Record& inputs, int threads) {
  const Plan& plan = model.state().plan;
  const std::vector<Tensor> tensors = inputs_for(model, inputs);
  Runner runner(plan, model.state().choices, threads);
  std::map<const Step*, double> least;
  // A device's timing is of many runs already.
  for (int round = 0; round < (plan.accelerator ? 1 : kFewestDefaultRuns); ++round) {
    std::set<const Step*> seen;
    run_trial(runner, tensors, [&](const StepRun& run) {
      if (!seen.insert(&run.step()).second) return run.run();
      const TimingLock lock;
      const double seconds = run.seconds();
      least[&run.step()] = round == 0 ? seconds : std::min(least[&run.step()], seconds);
    });
  }
  std::vector<double> microseconds;
  for (const Step* step : all_steps(plan)) microseconds.push_back(least[step] * 1e6);
  return microseconds;
}

}  // namespace quench
