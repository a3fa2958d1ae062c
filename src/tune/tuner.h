// Times each step's candidates and remembers the winners. It knows no op.
#pragma once

#include <functional>

#include "plan/choices.h"

namespace quench {

// A candidate must beat the default by more than the noise.
inline constexpr double kLeastGain = 0.985;

double median_of(std::vector<double> values);

struct CandidateTiming {
  std::string name;
  // The median. None if its result differed from the default's, or time ran out before its turn.
  std::optional<double> seconds;
};

// Steps that are alike are tuned together.
struct TunedSteps {
  std::vector<const Step*> steps;
  // At which they were timed.
  Bindings sizes;
  std::vector<CandidateTiming> candidates;
  size_t winner = 0;
};

struct TuningResult {
  Choices choices;
  std::vector<TunedSteps> table;
};

struct TuningOptions {
  int threads = 0;
  // Tuning ends when each candidate has this many timings, or else after this time.
  int samples = 9;
  double seconds = 4;
  // Told the share that is done.
  std::function<void(double done)> progress = {};
};

// Runs the whole plan again and again, with candidates taking turns at each step. So every timing
// has weights as cold, and activations as warm, as a real run has. Steps that
// these inputs do not reach keep their default. For a device, see device_tuner.h.
TuningResult tune(const Plan& plan, std::span<const Tensor> inputs, const TuningOptions& options);

}  // namespace quench
