// Configurations of kernels/convolution_plain.cuh.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/checked.h"
#include "cuda/windows/sliding_step.h"

namespace quench::cuda {
namespace {

constexpr int kThreads = 256;

struct Tiling {
  int rows;
  int columns;
  int each_rows;
  int each_columns;
  int step;

  int sums() const { return each_rows * each_columns; }
  int slices() const { return kThreads * sums() / (rows * columns); }
};

// Large tiles; narrow ones, for groups; and small ones in slices, for few rows.
constexpr std::array<Tiling, 8> kTilings = {{
    {128, 128, 8, 8, 16},
    {128, 64, 8, 4, 16},
    {64, 64, 4, 4, 16},
    {128, 32, 4, 4, 16},
    {128, 16, 2, 4, 16},
    {128, 8, 1, 4, 16},
    {32, 32, 4, 4, 64},
    {16, 16, 4, 4, 128},
}};

// Along the depth.
int fetched_run(const SlidingStep& step) {
  const SlidingWeights& weights = *step.weights;
  if (weights.row != 1) return 1;
  const int run = aligned_run(step.geometry, step.x.offset, 16 / bytes_of(step.sum));
  return static_cast<int>(std::gcd(std::gcd(run, step.geometry.channels / step.groups),
                                   std::gcd(weights.column, weights.origin.offset)));
}

int64_t count_tiles(const SlidingStep& step, const Tiling& tiling) {
  return ceil_div(step.rows, tiling.rows) * step.groups *
         ceil_div(step.columns / step.groups, tiling.columns);
}

// A step's work is its instructions. A multiprocessor with one block also waits for its loads.
double estimate_cycles(const SlidingStep& step, const Tiling& tiling) {
  const double for_each_depth = tiling.sums() + 1.5 * (tiling.each_rows + tiling.each_columns);
  const double fetched = (tiling.rows + tiling.columns) * tiling.step / double{kThreads};
  const double work = 2 * (for_each_depth * tiling.step / tiling.slices() +
                           fetched * (2 + 12.0 / fetched_run(step)));
  const double blocks = ceil_div(count_tiles(step, tiling), step.gpu.multiprocessors);
  const double steps = ceil_div(step.weights->depth, tiling.step) + (tiling.slices() > 1 ? 2 : 1);
  return steps * std::max(blocks * work, work + 400);
}

StepCandidate candidate_for(const SlidingStep& step, const Tiling& tiling) {
  const int group_columns = step.columns / step.groups;
  const int shared_bytes =
      bytes_of(step.sum) * std::max(2 * tiling.step * (tiling.rows + tiling.columns + 8),
                                    tiling.sums() * (tiling.slices() > 1 ? kThreads : 1));
  const bool is_lean = fetched_run(step) == 4 && tiling.sums() < 64;
  const Config config = sliding_config(step)
                            .integer("kGroups", step.groups)
                            .integer("kGroupChannels", step.geometry.channels / step.groups)
                            .integer("kGroupColumns", group_columns)
                            .integer("kDepth", step.weights->depth)
                            .integer("kTileRows", tiling.rows)
                            .integer("kTileColumns", tiling.columns)
                            .integer("kEachRows", tiling.each_rows)
                            .integer("kEachColumns", tiling.each_columns)
                            .integer("kStep", tiling.step)
                            .integer("kFetchedRun", fetched_run(step))
                            .integer("kRun", std::gcd(group_columns, 4))
                            .integer("kBlocksAtOnce", is_lean ? 2 : 1)
                            .integer("kSharedBytes", shared_bytes);
  return sliding_candidate(
      step, fmt::format("conv plain {}x{}", tiling.rows, tiling.columns),
      instantiate_with_epilogue("convolution_plain", step.gpu, config, step.epilogue.functor),
      {.blocks = count_tiles(step, tiling), .threads = kThreads, .shared_bytes = shared_bytes});
}

}  // namespace

std::vector<StepCandidate> plain_convolutions(const SlidingStep& step) {
  constexpr size_t kOffered = 4;
  if (!step.weights) return {};
  std::vector<Tiling> tilings(kTilings.begin(), kTilings.end());
  // They would not fit in registers.
  std::erase_if(tilings,
                [&](const Tiling& tiling) { return size_of(step.sum) == 8 && tiling.sums() > 16; });
  std::ranges::stable_sort(tilings, {},
                           [&](const Tiling& tiling) { return estimate_cycles(step, tiling); });
  std::vector<StepCandidate> candidates;
  for (size_t i = 0; i < kOffered; ++i) candidates.push_back(candidate_for(step, tilings[i]));
  return candidates;
}

}  // namespace quench::cuda
