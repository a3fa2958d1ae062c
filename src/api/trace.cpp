// From recorded runs to profiles.
#include "api/ceilings.h"
#include "api/trace_state.h"
#include "ir/bind.h"
#include "ir/symbols.h"
#include "report/groups.h"

namespace quench {
namespace {

void compare_with_ceilings(const TracedRun& run, std::span<const Step* const> steps,
                           Profile& profile) {
  std::vector<std::string> arithmetics;
  for (const Step* step : steps) arithmetics.push_back(arithmetic_of(run.model, *step));
  profile.ceilings =
      measure_ceilings(run.model, {arithmetics.begin(), arithmetics.end()}, run.threads);
  const Ceilings& ceilings = profile.ceilings;
  for (size_t i = 0; i < steps.size(); ++i) {
    StepProfile& step = profile.steps[i];
    if (step.microseconds <= 0) continue;
    if (const auto rate = ceilings.gmacs_per_second.find(arithmetics[i]);
        rate != ceilings.gmacs_per_second.end()) {
      step.share_of_arithmetic = step.gmacs_per_second() / rate->second;
    }
    if (ceilings.gigabytes_per_second > 0)
      step.share_of_bandwidth = step.gigabytes_per_second() / ceilings.gigabytes_per_second;
  }
}

// All runs are of one model.
Profile summarize(std::span<const TracedRun* const> runs) {
  const TracedRun& last = *runs.back();
  const Model::State& state = last.model.state();
  const std::vector<const Step*> steps = all_steps(state.plan);
  Profile profile = {last.model.machine(), last.threads, std::ssize(runs)};
  profile.steps.resize(steps.size());
  std::map<const Step*, StepProfile*> places;
  for (size_t i = 0; i < steps.size(); ++i) places[steps[i]] = &profile.steps[i];

  const auto count = static_cast<double>(runs.size());
  StepDescriptions descriptions;
  std::map<const StepInfo*, double> bytes;
  for (const TracedRun* run : runs) {
    profile.run_ms += run->recording.time.seconds() * 1e3 / count;
    for (const StepEvent& event : run->recording.events) {
      StepProfile& step = *places.at(event.step);
      const StepInfo& info = descriptions.of(*run, event);
      if (!bytes.contains(&info))
        bytes[&info] =
            count_bytes(event.step->definition->program, run->recording.sizes[event.sizes]);
      if (step.calls++ == 0 || run == &last) step.step = info;
      step.microseconds += event.time.seconds() * 1e6 / count;
      step.macs += static_cast<double>(info.macs) / count;
      step.bytes += bytes[&info] / count;
    }
  }
  Bindings unreached = last.sizes;
  assume_run_time_sizes(state.plan.graph, 0, unreached);
  for (size_t i = 0; i < steps.size(); ++i) {
    StepProfile& step = profile.steps[i];
    if (step.calls == 0) step.step = describe_chosen(state, *steps[i], unreached, last.threads);
    step.calls /= count;
    step.kind = kind_of(steps[i]->definition->program);
  }
  compare_with_ceilings(last, steps, profile);
  report::add_groups(profile);
  return profile;
}

}  // namespace

void Trace::State::add(const Model& model, const Runner& runner, std::span<const Tensor> inputs,
                       Recording recording) {
  TracedRun run = {model,
                   std::this_thread::get_id(),
                   &runner,
                   runner.threads(),
                   {},
                   bind_symbols(model.state().plan.graph, inputs),
                   std::move(recording)};
  for (const Tensor& input : inputs) run.input_shapes.push_back(input.shape());
  const std::scoped_lock lock(mutex);
  runs.push_back(std::move(run));
}

const StepInfo& StepDescriptions::of(const TracedRun& run, const StepEvent& event) {
  const Bindings& sizes = run.recording.sizes[event.sizes];
  const auto [entry, is_new] = known_.try_emplace({event.step, run.threads, sizes});
  if (is_new) entry->second = describe_chosen(run.model.state(), *event.step, sizes, run.threads);
  return entry->second;
}

Trace::Trace() : state_(std::make_shared<State>()) {}

size_t Trace::runs() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->runs.size();
}

std::vector<Profile> Trace::profiles() const {
  const std::scoped_lock lock(state_->mutex);
  std::map<const Model::State*, size_t> numbers;
  std::vector<std::vector<const TracedRun*>> by_model;
  for (const TracedRun& run : state_->runs) {
    const auto [number, is_new] = numbers.try_emplace(&run.model.state(), by_model.size());
    if (is_new) by_model.emplace_back();
    by_model[number->second].push_back(&run);
  }
  std::vector<Profile> profiles;
  for (const auto& runs : by_model) profiles.push_back(summarize(runs));
  return profiles;
}

}  // namespace quench
