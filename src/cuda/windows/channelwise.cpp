// Configurations of kernels/channel_strips.cuh and kernels/channel_teams.cuh.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.h"
#include "cuda/windows/sliding_step.h"

namespace quench::cuda {
namespace {

// Threads that keep one multiprocessor's loads in flight.
constexpr int64_t kBusyThreads = 1024;

int run_of(const SlidingStep& step) {
  int64_t run =
      aligned_run(step.geometry, step.x.offset, std::min(kLongestRun, 16 / bytes_of(step.x.dtype)));
  if (const std::optional<SlidingWeights>& weights = step.weights) {
    run = weights->column == 1 ? std::gcd(run, std::gcd(weights->row, weights->origin.offset)) : 1;
  }
  return static_cast<int>(run);
}

Config fold_config(const SlidingStep& step, int run, int threads) {
  return sliding_config(step)
      .flag("kWeighs", step.weights.has_value())
      .flag("kTakesLargest", step.takes_largest)
      .integer("kRun", run)
      .integer("kThreads", threads);
}

int64_t count_items(const SlidingStep& step, int run, int strip) {
  const int outputs = step.geometry.axes[0].outputs.value;
  return step.rows / outputs * ceil_div(outputs, strip) * (step.columns / run);
}

StepCandidate strips_candidate(const SlidingStep& step, int run, int strip) {
  constexpr int kThreads = 128;
  const SlidingAxis& axis = step.geometry.axes[0];
  Config config = fold_config(step, run, kThreads)
                      .integer("kStrip", strip)
                      .integer("kStride", axis.stride)
                      .integer("kDilation", axis.dilation);
  describe_kernel(step.geometry, config);
  SlidingParameters parameters = {};
  parameters.runs = divisor_of(step.columns / run, "channels");
  parameters.strips = divisor_of(ceil_div(axis.outputs.value, strip), "outputs");
  parameters.items = checked_size(count_items(step, run, strip), "runs of results");
  return sliding_candidate(
      step, fmt::format("strips {}x{}", strip, run),
      instantiate_with_epilogue("channel_strips", step.gpu, config, step.epilogue.functor),
      {.blocks = ceil_div(parameters.items, kThreads), .threads = kThreads}, parameters);
}

// The longest strip that still fills the GPU comes first.
std::vector<StepCandidate> strips_candidates(const SlidingStep& step) {
  const SlidingAxis& axis = step.geometry.axes[0];
  const int run = run_of(step);
  std::vector<StepCandidate> candidates;
  for (const int strip : {1, 2, 4}) {
    const int64_t reach =
        int64_t{strip - 1} * axis.stride + int64_t{axis.kernel.value - 1} * axis.dilation + 1;
    // A line's inputs are all in registers.
    const bool fits = reach <= 64 && std::min<int64_t>(reach, strip * axis.kernel.value) <= 16;
    if (!fits || strip > axis.outputs.value) break;
    const bool fills = count_items(step, run, strip) >= kBusyThreads / 2 * step.gpu.multiprocessors;
    // Pools have no weights to share, and gain nothing from the longest strips.
    const bool is_better = fills && (step.weights || strip <= 2);
    candidates.insert(is_better ? candidates.begin() : candidates.end(),
                      strips_candidate(step, run, strip));
  }
  return candidates;
}

StepCandidate teams_candidate(const SlidingStep& step, int run, int team) {
  const int threads = std::max(256, team);
  const Geometry& geometry = step.geometry;
  const Config config =
      fold_config(step, run, threads)
          .integer("kTeam", team)
          .flag("kIsPlanar", geometry.channels == 1 || std::abs(geometry.channel_step) > 1);
  SlidingParameters parameters = {};
  parameters.runs = divisor_of(step.columns / run, "channels");
  parameters.items = checked_size(count_items(step, run, 1), "runs of results");
  parameters.taps = checked_size(count_taps(geometry), "taps");
  return sliding_candidate(
      step, fmt::format("teams {}x{}", team, run),
      instantiate_with_epilogue("channel_teams", step.gpu, config, step.epilogue.functor),
      {.blocks = ceil_div(parameters.items, threads / team), .threads = threads}, parameters);
}

// Sizes are powers of four, so that few kernels serve all shapes.
std::vector<StepCandidate> teams_candidates(const SlidingStep& step) {
  const int run = run_of(step);
  const int64_t taps = count_taps(step.geometry);
  const int64_t items = count_items(step, run, 1);
  int team = 1;
  while (team < 1024 && 8 * team <= taps &&
         items * team < kBusyThreads * step.gpu.multiprocessors) {
    team *= 4;
  }
  std::vector candidates = {teams_candidate(step, run, team)};
  if (team > 1) candidates.push_back(teams_candidate(step, run, team / 4));
  if (team < 1024 && 4 * team <= taps) candidates.push_back(teams_candidate(step, run, 4 * team));
  return candidates;
}

}  // namespace

std::vector<StepCandidate> channelwise_candidates(const SlidingStep& step) {
  if (step.groups != step.columns || step.groups != step.geometry.channels) return {};
  const int64_t taps = count_taps(step.geometry);
  std::vector<StepCandidate> strips;
  if (step.has_fixed_kernel && taps > 0 && taps <= 1024) strips = strips_candidates(step);
  if (!strips.empty() && taps < 16) return strips;

  std::vector<StepCandidate> candidates = teams_candidates(step);
  // A window that does not move shares no inputs.
  const bool slides = step.geometry.axes[0].outputs.value > 1;
  candidates.insert(slides ? candidates.begin() : candidates.end(), strips.begin(), strips.end());
  return candidates;
}

}  // namespace quench::cuda
