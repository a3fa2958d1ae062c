#include "tune/device_tuner.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "base/fail.h"
#include "base/hash.h"
#include "base/stopwatch.h"
#include "ir/bind.h"
#include "plan/trial.h"
#include "tune/agreement.h"
#include "tune/timing_cache.h"
#include "tune/timing_lock.h"

namespace quench {
namespace {

// Steps that take less of a run keep their default.
constexpr double kLeastShare = 0.004;
// Of the time; the rest is for timing.
constexpr double kCompilingShare = 0.65;
// A candidate this far behind the best is not timed again.
constexpr double kLaggard = 1.1;
// Each of a device's timings is the median of this many.
constexpr int kSamplesPerTiming = 3;
constexpr size_t kComparedBytes = size_t{512} << 10;

// The candidates of steps that are alike.
struct Contest {
  TunedSteps tuned;
  DeviceCandidates candidates;
  // Of the timings' cache.
  uint64_t key = 0;
  double default_seconds = 0;
  bool is_open = true;

  double cost() const { return default_seconds * static_cast<double>(tuned.steps.size()); }
};

// Those of one set of inputs.
struct Round {
  std::span<const Tensor> inputs;
  std::deque<Contest> contests = {};
  std::map<uint64_t, Contest*> by_hash = {};
};

size_t winner_of(std::span<const CandidateTiming> timings) {
  const auto score = [&](const CandidateTiming& timing) {
    return timing.seconds.value_or(INFINITY) * (&timing == timings.data() ? kLeastGain : 1);
  };
  return std::ranges::min_element(timings, {}, score) - timings.begin();
}

class DeviceTuner {
 public:
  DeviceTuner(const Plan& plan, const TuningOptions& options)
      : plan_(plan),
        options_(options),
        accelerator_(*plan.accelerator),
        runner_(plan, untuned_, options.threads) {}

  TuningResult tune(std::span<const std::vector<Tensor>> input_sets) {
    for (const std::vector<Tensor>& inputs : input_sets) rounds_.push_back({inputs});
    compile_defaults();
    for (Round& round : rounds_) {
      play(round, [&](const StepRun& run) { enter(run, round); });
    }
    accelerator_.compile(by_promise(), kCompilingShare * options_.seconds - stopwatch_.seconds());
    for (Round& round : rounds_) {
      play(round, [&](const StepRun& run) {
        const auto found = round.by_hash.find(run.step().hash);
        if (found != round.by_hash.end() && found->second->is_open) decide(run, *found->second);
      });
    }
    return results();
  }

 private:
  void play(Round& round, const StepHook& visit) {
    try {
      run_trial(runner_, round.inputs, [&](const StepRun& run) {
        visit(run);
        run.run();
      });
    } catch (const Error& error) {
      if (&round == &rounds_.front() || error.code() == ErrorCode::kInternal) throw;
    }
    if (options_.progress)
      options_.progress(std::min(stopwatch_.seconds() / options_.seconds, 1.0));
  }

  // Runs would compile them too, but too few at a time to keep the threads busy.
  void compile_defaults() {
    DeviceCandidates defaults;
    for (const Round& round : rounds_) {
      const Bindings sizes = bind_symbols(plan_.graph, round.inputs);
      for (const Step& step : std::span(plan_.steps).first(plan_.segments[0].end_step)) {
        const DeviceCandidates ranked = ranked_candidates(accelerator_, step, sizes, untuned_);
        if (!ranked.empty()) defaults.push_back(ranked[0]);
      }
    }
    accelerator_.compile(defaults, INFINITY);
  }

  void enter(const StepRun& run, Round& round) {
    const Step& step = run.step();
    const auto [entry, is_new] = round.by_hash.try_emplace(step.hash);
    if (is_new) entry->second = &round.contests.emplace_back();
    Contest& contest = *entry->second;
    if (std::ranges::count(contest.tuned.steps, &step) == 0) contest.tuned.steps.push_back(&step);
    if (!is_new) return;
    contest.tuned.sizes = run.sizes();
    contest.candidates = ranked_candidates(accelerator_, step, run.sizes(), untuned_);
    contest.is_open = contest.candidates.size() > 1;
    if (contest.candidates.empty()) return;
    contest.key = key_of(contest);
    if (const auto known = read_timings(contest.key); known && !known->empty()) {
      contest.tuned.candidates = *known;
      contest.default_seconds = known->front().seconds.value_or(0);
      contest.is_open = false;
    } else {
      const TimingLock lock;
      contest.default_seconds = run.seconds();
    }
  }

  uint64_t key_of(const Contest& contest) const {
    std::string text = fmt::format("{} {} {} {}", plan_.machine, contest.tuned.steps[0]->hash,
                                   accelerator_.fingerprint(contest.candidates), options_.samples);
    for (const auto& [symbol, size] : contest.tuned.sizes) text += fmt::format(" {}", size);
    return hash_text(text);
  }

  // A candidate promises more the higher it ranks, and the more of a run its steps take. Closes the
  // contests that do not matter.
  DeviceCandidates by_promise() {
    std::multimap<double, std::shared_ptr<const DeviceCandidate>, std::greater<>> sorted;
    for (size_t i = 0; i < rounds_.size(); ++i) {
      double total = 0;
      for (const Contest& contest : rounds_[i].contests) total += contest.cost();
      for (Contest& contest : rounds_[i].contests) {
        contest.is_open &= contest.cost() > kLeastShare * total;
        for (size_t rank = 1; contest.is_open && rank < contest.candidates.size(); ++rank) {
          sorted.emplace(contest.cost() / total / static_cast<double>(rank * (i + 1)),
                         contest.candidates[rank]);
        }
      }
    }
    DeviceCandidates candidates;
    for (const auto& [promise, candidate] : sorted) candidates.push_back(candidate);
    return candidates;
  }

  // Null for those that are not compiled or available, or whose results differ from the first's.
  std::vector<std::unique_ptr<DeviceKernel>> agreeing_kernels(const StepRun& run,
                                                              const Contest& contest) const {
    std::vector<std::unique_ptr<DeviceKernel>> kernels;
    std::vector<Tensor> expected;
    for (const auto& candidate : contest.candidates) {
      auto& kernel = kernels.emplace_back(accelerator_.is_at_hand(*candidate) ? run.bind(*candidate)
                                                                              : nullptr);
      if (!kernel) continue;
      // What a candidate fails to write must not look right.
      run.fill_results(std::byte{0x7f});
      run.run(*kernel);
      const std::vector<Tensor> results = run.results(kComparedBytes);
      if (expected.empty()) expected = results;
      if (disagreement(results, expected, Tolerance::kDeviceRounding)) kernel.reset();
    }
    return kernels;
  }

  void decide(const StepRun& run, Contest& contest) const {
    contest.is_open = false;
    const auto ready = std::ranges::count_if(contest.candidates, [&](const auto& candidate) {
      return accelerator_.is_at_hand(*candidate);
    });
    if (ready < 2 || run.sizes() != contest.tuned.sizes) return;
    const std::vector<std::unique_ptr<DeviceKernel>> kernels = agreeing_kernels(run, contest);
    std::vector<std::vector<double>> timings(contest.candidates.size());
    double best = INFINITY;
    const TimingLock lock;
    // They take turns, since the clock rate drifts.
    for (int samples = 0; samples < options_.samples; samples += kSamplesPerTiming) {
      for (size_t i = 0; i < kernels.size(); ++i) {
        if (!kernels[i] || (samples > 0 && std::ranges::min(timings[i]) > best * kLaggard))
          continue;
        timings[i].push_back(run.seconds(*kernels[i]));
        best = std::min(best, timings[i].back());
      }
    }
    for (size_t i = 0; i < timings.size(); ++i) {
      contest.tuned.candidates.push_back({contest.candidates[i]->name, {}});
      if (!timings[i].empty()) contest.tuned.candidates[i].seconds = median_of(timings[i]);
    }
    if (ready == std::ssize(contest.candidates))
      write_timings(contest.key, contest.tuned.candidates);
  }

  TuningResult results() const {
    TuningResult result = {{plan_.machine, {}}, {}};
    for (const Round& round : rounds_) {
      for (const Contest& contest : round.contests) {
        if (contest.candidates.size() < 2) continue;
        // A default is a choice too, so that nearby sizes need no other kernels.
        std::string winner = contest.candidates[0]->name;
        if (!contest.tuned.candidates.empty()) {
          TunedSteps& tuned = result.table.emplace_back(contest.tuned);
          tuned.winner = winner_of(tuned.candidates);
          winner = tuned.candidates[tuned.winner].name;
        }
        const Step& step = *contest.tuned.steps[0];
        const int64_t rows = step.definition->program.space.rows.evaluate(contest.tuned.sizes);
        result.choices.entries.push_back({step.hash, rows, 1, winner});
      }
    }
    return result;
  }

  const Stopwatch stopwatch_;
  const Plan& plan_;
  const TuningOptions& options_;
  Accelerator& accelerator_;
  const Choices untuned_;
  Runner runner_;
  std::deque<Round> rounds_;
};

}  // namespace

TuningResult tune_on_device(const Plan& plan, std::span<const std::vector<Tensor>> input_sets,
                            const TuningOptions& options) {
  return DeviceTuner(plan, options).tune(input_sets);
}

}  // namespace quench
