#pragma once

#include <mutex>
#include <thread>

#include "api/model_state.h"
#include "plan/recording.h"
#include "quench/profile.h"

namespace quench {

struct TracedRun {
  Model model;
  std::thread::id caller;
  // Only to tell sessions apart.
  const void* runner = nullptr;
  int threads = 0;
  std::vector<Extents> input_shapes;
  // Those of the inputs.
  Bindings sizes;
  Recording recording;
};

struct Trace::State {
  void add(const Model& model, const Runner& runner, std::span<const Tensor> inputs,
           Recording recording);

  std::mutex mutex;
  std::vector<TracedRun> runs;
};

// What a step is at some sizes. Finding that takes longer than many steps run.
class StepDescriptions {
 public:
  const StepInfo& of(const TracedRun& run, const StepEvent& event);

 private:
  std::map<std::tuple<const Step*, int, Bindings>, StepInfo> known_;
};

}  // namespace quench
