#include <algorithm>
#include <deque>
#include <future>
#include <numeric>

#include "api/trace_state.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "cuda/libraries/nvtx.h"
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
constexpr int kMostSessions = 256;
constexpr size_t kTracedRuns = 3;
// Of all runs that a profile keeps.
constexpr size_t kMostEvents = 200'000;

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
          .runs = std::ssize(times),
          .runs_per_second =
              1e3 * static_cast<double>(count) / std::accumulate(times.begin(), times.end(), 0.0)};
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

std::vector<double> call_from_host(Runner& runner, std::span<const Tensor> inputs) {
  const Stopwatch stopwatch;
  runner.run(inputs);
  return {stopwatch.seconds()};
}

void check_runs(std::optional<int64_t> runs) {
  if (runs && *runs < 1) fail(ErrorCode::kInvalidArgument, "cannot time {} runs", *runs);
}

Timing time_one_session(const Model::State& model, std::span<const Tensor> inputs,
                        const BenchmarkOptions& options) {
  Runner runner(model.plan, model.choices, options.threads, cuda::nvtx_marker());
  const Calls from_host = [&](int64_t /*most*/) { return call_from_host(runner, inputs); };
  Timing timing;
  if (runner.queue() == nullptr) {
    timing = summarize(milliseconds_of(from_host, options.runs, kDefaultSeconds));
  } else {
    runner.run(inputs);
    const TimingLock lock;
    timing = time_on_device(runner, inputs, options.runs);
    timing.host_median_ms = summarize(milliseconds_of(from_host, {}, kSecondsFromHost)).median_ms;
  }
  timing.threads = runner.threads();
  return timing;
}

// One that has its runs goes on until all have theirs, so that none is timed on an idler machine.
Timing time_sessions(const Model::State& model, std::span<const Tensor> inputs,
                     const BenchmarkOptions& options) {
  const int threads =
      options.threads != 0 ? options.threads : std::max(available_threads() / options.sessions, 1);
  std::deque<Runner> runners;
  for (int i = 0; i < options.sessions; ++i)
    runners.emplace_back(model.plan, model.choices, threads, cuda::nvtx_marker()).run(inputs);
  std::atomic<int> finished = 0;
  std::atomic<bool> has_failed = false;
  // A session's own rate leaves out the time for which it waits for a CPU between its calls.
  std::atomic<int64_t> all_calls = 0;
  const Stopwatch stopwatch;
  const auto time_among_others = [&](Runner* runner) {
    int64_t count = 0;
    const Calls calls = [&](int64_t /*most*/) {
      ++count;
      return call_from_host(*runner, inputs);
    };
    try {
      std::vector<double> times = milliseconds_of(calls, options.runs, kDefaultSeconds);
      for (++finished; finished < options.sessions && !has_failed;) calls(1);
      all_calls += count;
      return times;
    } catch (...) {
      has_failed = true;
      throw;
    }
  };
  std::vector<std::future<std::vector<double>>> results;
  try {
    for (Runner& runner : runners)
      results.push_back(std::async(std::launch::async, time_among_others, &runner));
  } catch (const std::system_error& error) {
    has_failed = true;
    fail(ErrorCode::kInvalidArgument, "cannot start {} sessions: {}", options.sessions,
         error.what());
  }
  std::vector<double> all;
  for (auto& result : results) {
    const std::vector<double> times = result.get();
    all.insert(all.end(), times.begin(), times.end());
  }
  const double runs_per_second = static_cast<double>(all_calls) / stopwatch.seconds();
  std::ranges::sort(all);
  Timing timing = summarize(all);
  timing.threads = threads;
  timing.sessions = options.sessions;
  timing.runs_per_second = runs_per_second;
  return timing;
}

// Gives the median milliseconds of runs that are not recorded, which on a CPU take turns with those
// that are.
double record_runs(Runner& runner, std::span<const Tensor> inputs, std::optional<int64_t> runs,
                   std::vector<Recording>& recordings) {
  const auto add_recording = [&] {
    recordings.push_back(record(runner, DeviceTiming::kRepeated, [&] { runner.run(inputs); }));
  };
  if (runner.queue() != nullptr) {
    runner.run(inputs);
    const TimingLock lock;
    // Each of its steps' times is of many runs already.
    add_recording();
    return time_on_device(runner, inputs, runs).median_ms;
  }
  const Calls calls = [&](int64_t /*most*/) {
    add_recording();
    if (recordings.size() > 1 && recordings.size() * recordings[0].events.size() > kMostEvents)
      recordings.erase(recordings.begin(), recordings.begin() + std::ssize(recordings) / 2);
    return call_from_host(runner, inputs);
  };
  const std::vector<double> times = milliseconds_of(calls, runs, kDefaultSeconds);
  if (recordings.size() > times.size())
    recordings.erase(recordings.begin(), recordings.end() - std::ssize(times));
  return summarize(times).median_ms;
}

}  // namespace

Timing benchmark(const Model& model, const Record& inputs, const BenchmarkOptions& options) {
  check_runs(options.runs);
  if (options.sessions < 1 || options.sessions > kMostSessions) {
    fail(ErrorCode::kInvalidArgument, "cannot time {} sessions; it takes 1 to {}", options.sessions,
         kMostSessions);
  }
  const std::vector<Tensor> tensors = inputs_for(model, inputs);
  Timing timing = options.sessions > 1 ? time_sessions(model.state(), tensors, options)
                                       : time_one_session(model.state(), tensors, options);
  for (const StepInfo& step : model.steps(inputs, timing.threads)) timing.macs += step.macs;
  return timing;
}

Profile profile(const Model& model, const Record& inputs, const ProfileOptions& options) {
  check_runs(options.runs);
  const std::vector<Tensor> tensors = inputs_for(model, inputs);
  Runner runner(model.state().plan, model.state().choices, options.threads, cuda::nvtx_marker());
  std::vector<Recording> recordings;
  const double run_ms = record_runs(runner, tensors, options.runs, recordings);

  std::ranges::sort(recordings, {}, &Recording::step_seconds);
  const size_t quarter = recordings.size() / 4;
  recordings.erase(recordings.end() - quarter, recordings.end());
  recordings.erase(recordings.begin(), recordings.begin() + quarter);
  std::ranges::sort(recordings, {}, [](const Recording& run) { return run.time.start; });
  const Trace typical;
  for (size_t i = 0; i < recordings.size(); ++i) {
    if (options.trace && i < kTracedRuns)
      options.trace->state().add(model, runner, tensors, recordings[i]);
    typical.state().add(model, runner, tensors, std::move(recordings[i]));
  }
  Profile result = typical.profiles()[0];
  result.run_ms = run_ms;
  result.runs += static_cast<int64_t>(2 * quarter);
  return result;
}

}  // namespace quench
