#include "plan/recording.h"

#include "base/fail.h"

namespace quench {
namespace {

// Only a long loop has so many.
constexpr size_t kMostEvents = 4'000'000;

class Recorder {
 public:
  Recorder(Runner& runner, DeviceTiming timing)
      : runner_(runner), timing_(timing), busy_(runner.threads()) {
    inner_ = runner.set_hook([this](const StepRun& run) { visit(run); });
    runner.pool().note_work_in(busy_.data());
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() {
    runner_.pool().note_work_in(nullptr);
    runner_.set_hook(std::move(inner_));
  }

  Recording recording;

 private:
  void visit(const StepRun& run) {
    if (recording.events.size() == kMostEvents)
      fail(ErrorCode::kUnsupported, "a run of over {} steps is too long to profile", kMostEvents);
    const Interval time = time_of(run);
    if (recording.sizes.empty() || recording.sizes.back() != run.sizes())
      recording.sizes.push_back(run.sizes());
    for (size_t thread = 1; thread < busy_.size(); ++thread) {
      if (busy_[thread].start == 0) continue;
      recording.helps.push_back(
          {recording.events.size(), static_cast<int>(thread), std::exchange(busy_[thread], {})});
    }
    recording.events.push_back({&run.step(), recording.sizes.size() - 1, time});
  }

  Interval time_of(const StepRun& run) const {
    const auto once = [&] { inner_ ? inner_(run) : run.run(); };
    const double start = seconds_now();
    if (Queue* queue = runner_.queue()) {
      const bool is_repeated = timing_ == DeviceTiming::kRepeated;
      return {start, start + (is_repeated ? run.seconds() : queue->time(1, once)[0])};
    }
    once();
    return {start, seconds_now()};
  }

  Runner& runner_;
  DeviceTiming timing_;
  std::vector<Interval> busy_;
  StepHook inner_;
};

}  // namespace

double Recording::step_seconds() const {
  double seconds = 0;
  for (const StepEvent& event : events) seconds += event.time.seconds();
  return seconds;
}

Recording record(Runner& runner, DeviceTiming timing, const std::function<void()>& run) {
  Recorder recorder(runner, timing);
  const double start = seconds_now();
  run();
  recorder.recording.time = {start, seconds_now()};
  return std::move(recorder.recording);
}

}  // namespace quench
