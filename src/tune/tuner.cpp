#include "tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/arrays.h"
#include "base/stopwatch.h"
#include "ir/bind.h"

namespace quench {
namespace {

// A candidate must beat the default by more than the noise.
constexpr double kLeastGain = 0.985;
// One whose fastest of a few timings is this far behind the best median is dropped.
constexpr double kLaggard = 1.15;
constexpr size_t kTimingsBeforeDropping = 3;

// Finite floats to 80 dB; anything else exactly.
bool agrees(const Tensor& result, const Tensor& expected) {
  if (identical(result, expected)) return true;
  if (!is_float(expected.dtype())) return false;
  const std::vector<double> got = to_doubles(result);
  const std::vector<double> wanted = to_doubles(expected);
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(wanted[i])) {
      if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) return false;
      continue;
    }
    signal += wanted[i] * wanted[i];
    noise += (got[i] - wanted[i]) * (got[i] - wanted[i]);
  }
  return noise <= signal * 1e-8;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The candidates of steps that are alike.
struct Contest {
  std::vector<size_t> steps;
  // For each candidate.
  std::vector<std::vector<double>> timings;
  // Those that are still in the running.
  std::vector<size_t> running;
  size_t turns = 0;

  // The order shifts each round, so that no candidate keeps meeting the same layers.
  size_t next() {
    const size_t turn = turns++;
    return running[(turn + turn / running.size()) % running.size()];
  }

  size_t fewest_timings() const {
    size_t fewest = SIZE_MAX;
    for (const size_t candidate : running) fewest = std::min(fewest, timings[candidate].size());
    return fewest;
  }

  // The default, unless another is clearly faster.
  size_t leader() const {
    return std::ranges::min(running, {}, [&](size_t candidate) {
      if (timings[candidate].empty()) return double{INFINITY};
      return median_of(timings[candidate]) * (candidate == 0 ? kLeastGain : 1);
    });
  }

  void drop_laggards() {
    if (fewest_timings() < kTimingsBeforeDropping) return;
    const double best = median_of(timings[leader()]);
    std::erase_if(running, [&](size_t candidate) {
      return std::ranges::min(timings[candidate]) > best * kLaggard;
    });
  }
};

class Tuner {
 public:
  Tuner(const Plan& plan, std::span<const Tensor> inputs, int threads)
      : plan_(plan),
        inputs_(inputs),
        bindings_(bind_symbols(plan.graph, inputs)),
        workspace_(threads),
        execution_(plan, {}, bindings_, workspace_) {
    std::map<uint64_t, size_t> by_hash;
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      const auto [entry, is_new] = by_hash.try_emplace(plan.steps[step].hash, contests_.size());
      if (is_new) contests_.emplace_back().timings.resize(plan.steps[step].candidates.size());
      // Equal steps with other weights may be offered other kernels; they are left to their
      // default.
      Contest& contest = contests_[entry->second];
      const bool is_alike = is_new || std::ranges::equal(plan.steps[step].candidates,
                                                         plan.steps[contest.steps[0]].candidates,
                                                         {}, &Candidate::name, &Candidate::name);
      if (is_alike) contest.steps.push_back(step);
      contest_of_.push_back(is_alike ? std::optional(entry->second) : std::nullopt);
      auto& kernels = kernels_.emplace_back();
      while (kernels.size() < plan.steps[step].candidates.size())
        kernels.push_back(execution_.bind_candidate(step, kernels.size()));
    }
  }

  // Admits the candidates that give the default's result. This also touches all memory once.
  void check() {
    execution_.start(inputs_);
    for (size_t step = 0; step < kernels_.size(); ++step) {
      execution_.run_step(step, *kernels_[step][0]);
      if (!contest_of_[step] || contests_[*contest_of_[step]].steps[0] != step) continue;
      std::vector<size_t>& running = contests_[*contest_of_[step]].running = {0};
      if (kernels_[step].size() == 1) continue;
      std::vector<Tensor> expected;
      for (const Tensor& result : execution_.results_of(step)) expected.push_back(result.clone());
      for (size_t candidate = 1; candidate < kernels_[step].size(); ++candidate) {
        // What a candidate fails to write must not look right.
        for (Tensor result : execution_.results_of(step)) {
          std::fill_n(result.mutable_data(), result.byte_size(), std::byte{0x7f});
        }
        execution_.run_step(step, *kernels_[step][candidate]);
        if (std::ranges::equal(execution_.results_of(step), expected, agrees))
          running.push_back(candidate);
      }
      execution_.run_step(step, *kernels_[step][0]);
    }
  }

  void time_one_run() {
    for (size_t step = 0; step < kernels_.size(); ++step) {
      Contest* contest = contest_of_[step] ? &contests_[*contest_of_[step]] : nullptr;
      const size_t candidate = contest != nullptr ? contest->next() : 0;
      const Stopwatch stopwatch;
      execution_.run_step(step, *kernels_[step][candidate]);
      if (contest != nullptr) contest->timings[candidate].push_back(stopwatch.seconds());
    }
    for (Contest& contest : contests_) contest.drop_laggards();
  }

  // Among contests that are still open and take at least 2% of a run.
  size_t fewest_timings() const {
    const auto cost = [](const Contest& contest) {
      return median_of(contest.timings[contest.leader()]) *
             static_cast<double>(contest.steps.size());
    };
    double total = 0;
    for (const Contest& contest : contests_) total += cost(contest);
    size_t fewest = SIZE_MAX;
    for (const Contest& contest : contests_) {
      if (contest.running.size() > 1 && cost(contest) >= total / 50)
        fewest = std::min(fewest, contest.fewest_timings());
    }
    return fewest;
  }

  TuningResult finish() const {
    TuningResult result = {{plan_.machine, {}}, {}};
    for (const Contest& contest : contests_) {
      const Step& step = plan_.steps[contest.steps[0]];
      if (step.candidates.size() == 1) continue;
      // A single timing says nothing.
      TunedSteps tuned = {contest.steps, {}, contest.fewest_timings() > 1 ? contest.leader() : 0};
      for (size_t i = 0; i < step.candidates.size(); ++i) {
        const std::vector<double>& timings = contest.timings[i];
        tuned.candidates.push_back(
            {step.candidates[i].name,
             timings.empty() ? std::nullopt : std::optional(median_of(timings))});
      }
      result.choices.entries.push_back(
          {step.hash, step.definition->program.space.rows.evaluate(bindings_),
           workspace_.pool.threads(), step.candidates[tuned.winner].name});
      result.table.push_back(std::move(tuned));
    }
    return result;
  }

 private:
  const Plan& plan_;
  std::span<const Tensor> inputs_;
  Bindings bindings_;
  Workspace workspace_;
  Execution execution_;
  std::vector<Contest> contests_;
  // For each step.
  std::vector<std::optional<size_t>> contest_of_;
  std::vector<std::vector<std::unique_ptr<BoundKernel>>> kernels_;
};

}  // namespace

TuningResult tune(const Plan& plan, std::span<const Tensor> inputs, const TuningOptions& options) {
  if (std::ranges::all_of(plan.steps,
                          [](const Step& step) { return step.candidates.size() == 1; })) {
    return {{plan.machine, {}}, {}};
  }
  const Stopwatch stopwatch;
  Tuner tuner(plan, inputs, options.threads);
  tuner.check();
  for (double done = 0; done < 1;) {
    tuner.time_one_run();
    done = std::max(static_cast<double>(tuner.fewest_timings()) / options.samples,
                    stopwatch.seconds() / options.seconds);
    if (options.progress) options.progress(std::min(done, 1.0));
  }
  return tuner.finish();
}

}  // namespace quench
