// When each step of a run began and ended.
#pragma once

#include "plan/runner.h"

namespace quench {

struct StepEvent {
  const Step* step = nullptr;
  // Into Recording::sizes.
  size_t sizes = 0;
  // On a device: from when the host launched it, for as long as the device took.
  Interval time;
};

// Another thread's part in a step.
struct Help {
  // Into Recording::events.
  size_t event = 0;
  int thread = 0;
  Interval time;
};

struct Recording {
  Interval time;
  std::vector<Bindings> sizes;
  std::vector<StepEvent> events;
  std::vector<Help> helps;

  double step_seconds() const;
};

// On a device, the host waits for each step.
enum class DeviceTiming {
  // Its one launch, whose latency counts.
  kOnce,
  // One of many launches in a row, as in a replayed graph.
  kRepeated,
};

// `run` makes one run of `runner`.
Recording record(Runner& runner, DeviceTiming timing, const std::function<void()>& run);

}  // namespace quench
