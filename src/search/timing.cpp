#include "search/timing.h"

#include <cmath>

#include "plan/recording.h"
#include "tune/timing_lock.h"
#include "tune/tuner.h"

namespace quench {
namespace {

constexpr int kEnoughRounds = 5;
constexpr int kCallsInARow = 8;

using StepSeconds = std::map<const Step*, double>;

// `time` takes a model's index. The first run of each compiles and allocates, and is not timed.
void take_turns(std::span<Runner* const> models, std::span<const Tensor> inputs,
                const Stopping& stopping, const std::function<void(size_t)>& time) {
  for (Runner* model : models) {
    stopping.check();
    model->run(inputs);
  }
  const TimingLock lock;
  const Stopwatch stopwatch;
  for (int round = 0;
       round == 0 || stopwatch.seconds() < stopping.seconds * (round < kEnoughRounds ? 10 : 1);
       ++round) {
    for (size_t i = 0; i < models.size(); ++i) {
      stopping.check();
      time((i + round) % models.size());
    }
  }
}

double seconds_of_run(Runner& model, std::span<const Tensor> inputs) {
  if (Queue* queue = model.queue()) {
    std::vector<Tensor> copies;
    for (const Tensor& input : inputs) copies.push_back(on_device(input, *queue));
    return median_of(queue->time(kCallsInARow, [&] { model.run_on_device(copies); }));
  }
  const Stopwatch stopwatch;
  model.run(inputs);
  return stopwatch.seconds();
}

void keep_least(const Recording& recording, StepSeconds& least) {
  StepSeconds sums;
  for (const StepEvent& event : recording.events) sums[event.step] += event.time.seconds();
  for (const auto& [step, seconds] : sums) {
    double& known = least.try_emplace(step, seconds).first->second;
    known = std::min(known, seconds);
  }
}

std::vector<double> by_unit(const Menu& menu, const Plan& plan, const StepSeconds& least) {
  std::map<std::string, size_t> units;
  for (size_t unit = 0; unit < menu.units.size(); ++unit) {
    for (const size_t layer : menu.units[unit]) units[name_of(menu.base.layers[layer])] = unit;
  }
  // Equal steps share their median, or noise would choose between equal layers.
  std::map<uint64_t, std::vector<double>> alike;
  for (const auto& [step, seconds] : least) alike[step->hash].push_back(seconds);
  std::vector<double> seconds(menu.units.size());
  double waiting = 0;
  for (const Step* step : all_steps(plan)) {
    if (least.contains(step)) waiting += median_of(alike[step->hash]);
    const std::optional<Anchor>& anchor = step->definition->program.anchor;
    if (!anchor || !is_any<MatMul, Conv>(anchor->op)) continue;
    const auto source = std::ranges::find_if(
        step->sources, [&](const Source& one) { return units.contains(one.node); });
    if (source != step->sources.end()) seconds[units[source->node]] += std::exchange(waiting, 0);
  }
  seconds.back() += waiting;
  return seconds;
}

// With `form` in every `step`th unit from `first` on, where it is offered.
Assignment striped(const Menu& menu, size_t form, size_t first, size_t step) {
  Assignment assignment(menu.units.size());
  for (size_t unit = first; unit < assignment.size(); unit += step)
    assignment[unit] = menu.offers(unit, form) ? form : 0;
  return assignment;
}

// The uniform ones first, by form.
std::vector<Assignment> assignments_to_time(const Menu& menu) {
  std::vector<Assignment> all;
  for (size_t form = 0; form <= menu.schemes.size(); ++form)
    all.push_back(striped(menu, form, 0, 1));
  for (size_t form = 1; form <= menu.schemes.size() && menu.units.size() > 1; ++form) {
    bool has_static = false;
    for (size_t unit = 0; unit < menu.units.size(); ++unit)
      has_static |= menu.is_static(unit, form);
    if (has_static) all.insert(all.end(), {striped(menu, form, 0, 2), striped(menu, form, 1, 2)});
  }
  return all;
}

}  // namespace

std::vector<double> time_models(std::span<Runner* const> models, std::span<const Tensor> inputs,
                                const Stopping& stopping) {
  std::vector<std::vector<double>> rounds(models.size());
  take_turns(models, inputs, stopping,
             [&](size_t i) { rounds[i].push_back(seconds_of_run(*models[i], inputs)); });
  std::vector<double> seconds;
  for (std::vector<double> ratios : rounds) {
    for (size_t round = 0; round < ratios.size(); ++round)
      ratios[round] = rounds[0][round] > 0 ? ratios[round] / rounds[0][round] : 1;
    seconds.push_back(median_of(rounds[0]) * median_of(ratios));
  }
  return seconds;
}

std::vector<Forms> time_forms(
    const Menu& menu, const std::function<std::unique_ptr<Contender>(const Assignment&)>& build,
    Contender& in_float, std::span<const Tensor> inputs, const Stopping& stopping) {
  const std::vector<Assignment> assignments = assignments_to_time(menu);
  std::vector<std::unique_ptr<Contender>> others;
  std::vector<Runner*> models = {&in_float.runner};
  for (size_t i = 1; i < assignments.size(); ++i)
    models.push_back(&others.emplace_back(build(assignments[i]))->runner);
  std::vector<StepSeconds> least(models.size());
  take_turns(models, inputs, stopping, [&](size_t i) {
    keep_least(record(*models[i], DeviceTiming::kRepeated, [&] { models[i]->run(inputs); }),
               least[i]);
  });

  const size_t forms = menu.schemes.size() + 1;
  std::vector<Forms> units(menu.units.size(), Forms(forms, {.seconds = INFINITY}));
  for (size_t i = 0; i < assignments.size(); ++i) {
    const std::vector<double> seconds =
        by_unit(menu, i == 0 ? in_float.plan : others[i - 1]->plan, least[i]);
    for (size_t unit = 0; unit < units.size(); ++unit) {
      Form& form = units[unit][assignments[i][unit]];
      if (i >= forms) {
        form.border_seconds = std::max(form.border_seconds, (seconds[unit] - form.seconds) / 2);
      } else if (assignments[i][unit] == i) {
        form = {.seconds = seconds[unit], .exchanges_bytes = menu.is_static(unit, i)};
      }
    }
  }
  return units;
}

}  // namespace quench
