#include "tune/device_tuner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/hash.h"
#include "base/stopwatch.h"
#include "plan/trial.h"
#include "tune/agreement.h"
#include "tune/timing_cache.h"
#include "tune/timing_lock.h"

namespace quench {
namespace {

// Steps that take less of a run keep their default.
constexpr double kLeastShare = 0.004;
// Of the time; the rest is for timing.
constexpr double kCompilingShare = 0.75;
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
  // How many of the candidates are compiled.
  size_t ready = 1;
  bool is_open = true;

  double cost() const { return default_seconds * static_cast<double>(tuned.steps.size()); }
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

  TuningResult tune(std::span<const Tensor> inputs) {
    run_trial(runner_, inputs, [&](const StepRun& run) {
      run.run();
      enter(run);
    });
    close_minor_contests();
    while (share_of_time() < kCompilingShare && compile_next_ranks()) report(share_of_time());
    run_trial(runner_, inputs, [&](const StepRun& run) {
      const auto contest = contests_.find(run.step().hash);
      if (contest != contests_.end() && contest->second.is_open) decide(run, contest->second);
      run.run();
    });
    report(1);
    return results();
  }

 private:
  double share_of_time() const { return stopwatch_.seconds() / options_.seconds; }

  void report(double done) const {
    if (options_.progress) options_.progress(std::min(done, 1.0));
  }

  void enter(const StepRun& run) {
    const Step& step = run.step();
    const auto [entry, is_new] = contests_.try_emplace(step.hash);
    Contest& contest = entry->second;
    if (std::ranges::count(contest.tuned.steps, &step) == 0) contest.tuned.steps.push_back(&step);
    if (!is_new) return;
    order_.push_back(&contest);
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

  void close_minor_contests() {
    double total = 0;
    for (const Contest* contest : order_) total += contest->cost();
    for (Contest* contest : order_) contest->is_open &= contest->cost() >= kLeastShare * total;
  }

  // Enough to keep all threads busy, where they promise the most. False if none were left.
  bool compile_next_ranks() {
    const auto promise = [](const Contest* contest) {
      if (!contest->is_open || contest->ready == contest->candidates.size()) return -1.0;
      return contest->cost() / static_cast<double>(contest->ready * contest->ready);
    };
    DeviceCandidates batch;
    for (int missing = 0; missing < 3 * runner_.threads() && !order_.empty();) {
      Contest* contest = std::ranges::max(order_, {}, promise);
      if (promise(contest) < 0) break;
      batch.push_back(contest->candidates[contest->ready++]);
      if (!accelerator_.is_at_hand(*batch.back())) ++missing;
    }
    accelerator_.compile(batch);
    return !batch.empty();
  }

  // Null for those that are not available, or whose results differ from the first's.
  static std::vector<std::unique_ptr<DeviceKernel>> agreeing_kernels(const StepRun& run,
                                                                     const Contest& contest) {
    std::vector<std::unique_ptr<DeviceKernel>> kernels;
    std::vector<Tensor> expected;
    for (size_t i = 0; i < contest.ready; ++i) {
      auto& kernel = kernels.emplace_back(run.bind(*contest.candidates[i]));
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
    if (contest.ready == 1 || run.sizes() != contest.tuned.sizes) return;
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
    if (contest.ready == contest.candidates.size())
      write_timings(contest.key, contest.tuned.candidates);
  }

  TuningResult results() const {
    TuningResult result = {{plan_.machine, {}}, {}};
    for (const Contest* contest : order_) {
      if (contest->tuned.candidates.size() < 2) continue;
      TunedSteps& tuned = result.table.emplace_back(contest->tuned);
      tuned.winner = winner_of(tuned.candidates);
      const Step& step = *tuned.steps[0];
      result.choices.entries.push_back({step.hash,
                                        step.definition->program.space.rows.evaluate(tuned.sizes),
                                        1, tuned.candidates[tuned.winner].name});
    }
    return result;
  }

  const Stopwatch stopwatch_;
  const Plan& plan_;
  const TuningOptions& options_;
  Accelerator& accelerator_;
  const Choices untuned_;
  Runner runner_;
  std::map<uint64_t, Contest> contests_;
  std::vector<Contest*> order_;
};

}  // namespace

TuningResult tune_on_device(const Plan& plan, std::span<const Tensor> inputs,
                            const TuningOptions& options) {
  return DeviceTuner(plan, options).tune(inputs);
}

}  // namespace quench
