#include <algorithm>

#include "api/model_state.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "quench/measure.h"

namespace quench {
namespace {

// Long enough for the clock rate to settle, and for all threads to be awake.
constexpr double kWarmUpSeconds = 0.1;
constexpr double kDefaultSeconds = 2;
constexpr size_t kFewestDefaultRuns = 5;
constexpr size_t kMostDefaultRuns = 10'000;

}  // namespace

Timing benchmark(const Model& model, const Record& inputs, const BenchmarkOptions& options) {
  if (options.runs && *options.runs < 1)
    fail(ErrorCode::kInvalidArgument, "cannot time {} runs", *options.runs);
  const std::vector<Tensor> tensors = inputs_for(model, inputs);
  Session session(model, options.threads);
  const Stopwatch warming;
  do {
    session.run(tensors);
  } while (warming.seconds() < kWarmUpSeconds);

  std::vector<double> times;
  const Stopwatch total;
  const auto wants_more = [&] {
    if (options.runs) return std::ssize(times) < *options.runs;
    return times.size() < kFewestDefaultRuns ||
           (times.size() < kMostDefaultRuns && total.seconds() < kDefaultSeconds);
  };
  while (wants_more()) {
    const Stopwatch stopwatch;
    session.run(tensors);
    times.push_back(stopwatch.seconds() * 1e3);
  }

  std::ranges::sort(times);
  const size_t count = times.size();
  Timing timing = {.median_ms = (times[(count - 1) / 2] + times[count / 2]) / 2,
                   .min_ms = times[0],
                   .p90_ms = times[(count * 9 + 9) / 10 - 1],
                   .runs = std::ssize(times),
                   .threads = session.threads()};
  for (const StepInfo& step : model.steps(inputs, session.threads())) timing.macs += step.macs;
  return timing;
}

}  // namespace quench
