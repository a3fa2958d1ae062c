#include "tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/stopwatch.h"
#include "plan/trial.h"
#include "tune/agreement.h"

namespace quench {
namespace {

// One whose fastest of a few timings is this far behind the best median is dropped.
constexpr double kLaggard = 1.15;
constexpr size_t kTimingsBeforeDropping = 3;

// The candidates of steps that are alike.
struct Contest {
  std::vector<const Step*> steps;
  Bindings sizes;
  // For each candidate.
  std::vector<std::vector<double>> timings;
  // Those that are still in the running.
  std::vector<size_t> running;
  size_t turns = 0;
  // How often its steps run in one run of the plan.
  size_t visits = 0;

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
  Tuner(const Plan& plan, int threads) : plan_(plan), runner_(plan, untuned_, threads) {}

  // Opens a contest for each kind of step that the run reaches. This also touches all memory once.
  void check(std::span<const Tensor> inputs) {
    run_trial(runner_, inputs, [&](const StepRun& run) {
      run.run();
      if (!entrants_.contains(&run.step())) enter(run);
    });
  }

  void time_one_run(std::span<const Tensor> inputs) {
    run_trial(runner_, inputs, [&](const StepRun& run) { time(run); });
    for (Contest& contest : contests_) contest.drop_laggards();
    ++round_;
  }

  // Among contests that are still open and take at least 2% of a run.
  size_t fewest_timings() const {
    const auto cost = [](const Contest& contest) {
      const std::vector<double>& timings = contest.timings[contest.leader()];
      return timings.empty() ? 0 : median_of(timings) * static_cast<double>(contest.visits);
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
      const Step& step = *contest.steps[0];
      if (step.candidates.size() == 1) continue;
      // A single timing says nothing.
      TunedSteps tuned = {
          contest.steps, contest.sizes, {}, contest.fewest_timings() > 1 ? contest.leader() : 0};
      for (size_t i = 0; i < step.candidates.size(); ++i) {
        const std::vector<double>& timings = contest.timings[i];
        tuned.candidates.push_back(
            {step.candidates[i].name,
             timings.empty() ? std::nullopt : std::optional(median_of(timings))});
      }
      result.choices.entries.push_back({step.hash,
                                        step.definition->program.space.rows.evaluate(contest.sizes),
                                        runner_.threads(), step.candidates[tuned.winner].name});
      result.table.push_back(std::move(tuned));
    }
    return result;
  }

 private:
  struct Entrant {
    std::optional<size_t> contest;
    // A step in a loop is timed only where it has these, its first sizes.
    Bindings sizes;
    std::vector<std::unique_ptr<BoundKernel>> kernels;
  };

  void enter(const StepRun& run) {
    const Step& step = run.step();
    Entrant& entrant = entrants_[&step];
    const auto [entry, is_new] = by_hash_.try_emplace(step.hash, contests_.size());
    if (is_new) contests_.emplace_back().timings.resize(step.candidates.size());
    Contest& contest = contests_[entry->second];
    // Equal steps with other weights may be offered other kernels; they are left to their default.
    if (!is_new && !std::ranges::equal(step.candidates, contest.steps[0]->candidates, {},
                                       &Candidate::name, &Candidate::name)) {
      return;
    }
    contest.steps.push_back(&step);
    entrant = {entry->second, run.sizes(), {}};
    while (entrant.kernels.size() < step.candidates.size())
      entrant.kernels.push_back(run.bind(entrant.kernels.size()));
    if (!is_new) return;
    contest.sizes = run.sizes();
    contest.running = agreeing_candidates(run, entrant);
  }

  static std::vector<size_t> agreeing_candidates(const StepRun& run, const Entrant& entrant) {
    std::vector<size_t> agreeing = {0};
    if (entrant.kernels.size() == 1) return agreeing;
    const std::vector<Tensor> expected = run.results();
    for (size_t candidate = 1; candidate < entrant.kernels.size(); ++candidate) {
      // What a candidate fails to write must not look right.
      run.fill_results(std::byte{0x7f});
      run.run(*entrant.kernels[candidate]);
      if (!disagreement(run.results(), expected, Tolerance::kOrderOfSums))
        agreeing.push_back(candidate);
    }
    run.run();
    return agreeing;
  }

  void time(const StepRun& run) {
    const Entrant& entrant = entrants_[&run.step()];
    if (!entrant.contest || entrant.sizes != run.sizes()) return run.run();
    Contest& contest = contests_[*entrant.contest];
    const size_t candidate = contest.next();
    const Stopwatch stopwatch;
    run.run(*entrant.kernels[candidate]);
    contest.timings[candidate].push_back(stopwatch.seconds());
    if (round_ == 0) ++contest.visits;
  }

  const Plan& plan_;
  const Choices untuned_;
  Runner runner_;
  std::vector<Contest> contests_;
  std::map<uint64_t, size_t> by_hash_;
  std::map<const Step*, Entrant> entrants_;
  int round_ = 0;
};

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

TuningResult tune(const Plan& plan, std::span<const Tensor> inputs, const TuningOptions& options) {
  if (std::ranges::all_of(all_steps(plan),
                          [](const Step* step) { return step->candidates.size() == 1; })) {
    return {{plan.machine, {}}, {}};
  }
  const Stopwatch stopwatch;
  Tuner tuner(plan, options.threads);
  tuner.check(inputs);
  for (double done = 0; done < 1;) {
    tuner.time_one_run(inputs);
    done = std::max(static_cast<double>(tuner.fewest_timings()) / options.samples,
                    stopwatch.seconds() / options.seconds);
    if (options.progress) options.progress(std::min(done, 1.0));
  }
  return tuner.finish();
}

}  // namespace quench
