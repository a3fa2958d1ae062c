// Which algorithms and block sizes compete for a convolution.
#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/windows/direct_convolution.h"
#include "cpu/windows/winograd.h"
#include "ir/windows.h"

namespace quench::cpu {
namespace {

struct DirectBlocking {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

struct WinogradBlocking {
  int64_t m;
  int64_t tiles;
  int64_t columns;
};

// The defaults first.
constexpr DirectBlocking kDirectBlockings[] = {{264, 128, 256}, {120, 256, 256}, {264, 64, 128}};
constexpr WinogradBlocking kWinogradBlockings[] = {{4, 36, 64}, {2, 48, 64},  {4, 18, 64},
                                                   {4, 72, 64}, {4, 36, 128}, {2, 96, 128}};

// With fewer channels, the transforms cost more than they save.
constexpr int64_t kLeastWinogradChannels = 8;
// Transformed weights beyond this many floats cost more memory than they are worth.
constexpr int64_t kMostWinogradWeights = 10 << 20;

bool suits_winograd(const Conv& op, const Const& weights, int64_t m) {
  const Sliding plain = plain_sliding({3, 3});
  const int64_t channels = weights.shape[0] / 9;
  return op.groups == 1 && op.sliding.kernel == plain.kernel &&
         op.sliding.strides == plain.strides && op.sliding.dilations == plain.dilations &&
         std::min(channels, weights.shape[1]) >= kLeastWinogradChannels &&
         channels * weights.shape[1] * (m + 2) * (m + 2) <= kMostWinogradWeights;
}

// In the time of one multiply-add of a product; m is 1 for the direct algorithm. Weights come from
// memory meanwhile, and the slower of the two sets the pace.
double estimated_time(const Geometry& geometry, int64_t columns, int64_t m) {
  constexpr double kFetchOfAWeight = 16;
  constexpr double kTransformOfAPoint = 16;
  const auto points = static_cast<double>(m == 1 ? 9 : (m + 2) * (m + 2));
  const auto tiles =
      static_cast<double>(geometry.axes[0].outputs * ceil_div(geometry.axes[2].outputs, m) *
                          ceil_div(geometry.axes[3].outputs, m));
  const auto weights =
      static_cast<double>(geometry.channels * round_up(columns, m == 1 ? 8 : kPanelColumns));
  const double transforms =
      m == 1 ? 0 : kTransformOfAPoint * static_cast<double>(geometry.channels + columns);
  return points * (std::hypot(tiles, kFetchOfAWeight) * weights + tiles * transforms);
}

Geometry geometry_of(const SharedStep& step, const Bindings& bindings) {
  const Anchor& anchor = *step->program.anchor;
  return Geometry::of(anchor, std::get<Conv>(anchor.op).sliding, bindings);
}

// The default, which depends on the sizes: of the direct algorithm and those for each side of a
// tile, the one that is estimated to be fastest. Threads play no part, as the bits must not depend
// on them.
Candidate by_estimate(const SharedStep& step, const std::map<int64_t, Candidate>& by_tile_side) {
  return {"winograd_or_direct", [step, by_tile_side](const Bindings& bindings, int threads) {
            const Geometry geometry = geometry_of(step, bindings);
            const int64_t columns = step->program.space.columns.evaluate(bindings);
            const auto time = [&](const auto& entry) {
              return estimated_time(geometry, columns, entry.first);
            };
            return std::ranges::min_element(by_tile_side, {}, time)->second.bind(bindings, threads);
          }};
}

Candidate direct_candidate(const SharedStep& step, DirectSetup setup, Isa isa,
                           const DirectBlocking& blocking) {
  setup.block_rows = blocking.rows;
  setup.block_columns = blocking.columns;
  setup.block_depth = blocking.depth;
  return {fmt::format("direct_{} m{} n{} k{}", name_of(isa), blocking.rows, blocking.columns,
                      blocking.depth),
          [step, setup](const Bindings& bindings, int threads) {
            return std::make_unique<DirectConvolution>(*step, geometry_of(step, bindings), setup,
                                                       bindings, threads);
          }};
}

Candidate winograd_candidate(const SharedStep& step, const DirectSetup& direct, Isa isa,
                             const WinogradBlocking& blocking,
                             const std::shared_ptr<WinogradWeights>& derived) {
  return {fmt::format("winograd{}_{} m{} n{}", blocking.m, name_of(isa), blocking.tiles,
                      blocking.columns),
          [=](const Bindings& bindings, int threads) {
            const Tensor& panels = step->constants[step->program.anchor->operands[1].input]->stored;
            const WinogradSetup setup = {.m = blocking.m,
                                         .transforms = winograd_transforms(isa, blocking.m),
                                         .microkernel = microkernels(isa, Arithmetic::kFloat)[0],
                                         .block_tiles = blocking.tiles,
                                         .block_columns = blocking.columns,
                                         .weights = derived->get(panels, isa, blocking.m),
                                         .epilogue = direct.epilogue};
            const Geometry geometry = geometry_of(step, bindings);
            auto fallback =
                std::make_unique<DirectConvolution>(*step, geometry, direct, bindings, threads);
            return std::make_unique<WinogradConvolution>(step->program, geometry, setup,
                                                         std::move(fallback), bindings, threads);
          }};
}

}  // namespace

std::vector<Candidate> convolution_candidates(const SharedStep& step, Isa isa,
                                              const std::shared_ptr<WinogradWeights>& derived) {
  const Anchor& anchor = *step->program.anchor;
  const auto& op = std::get<Conv>(anchor.op);
  if (is_depthwise(op, anchor.operands[0].access.shape, anchor.operands[1].access.shape))
    return channelwise_candidates(step, isa);
  if (op.sliding.kernel.size() >= kAxes) return {};
  if (multiplies_bytes(anchor) || multiplies_pairs(anchor)) return byte_candidates(step, isa);
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || anchor.result.dtype != DType::kF32) return {};
  const std::optional<Const>& weights = step->constants[anchor.operands[1].input];
  const DirectSetup direct = {
      .kernel = indexed_kernel(isa),
      .groups = op.groups,
      .is_packed = weights && !weights->layout.empty(),
      .epilogue = std::make_shared<const std::vector<Operation>>(std::move(*epilogue))};

  std::vector<Candidate> candidates;
  for (const DirectBlocking& blocking : kDirectBlockings)
    candidates.push_back(direct_candidate(step, direct, isa, blocking));
  std::map<int64_t, Candidate> defaults = {{1, candidates[0]}};
  for (const WinogradBlocking& blocking : kWinogradBlockings) {
    if (!direct.is_packed || !suits_winograd(op, *weights, blocking.m)) continue;
    candidates.push_back(winograd_candidate(step, direct, isa, blocking, derived));
    defaults.emplace(blocking.m, candidates.back());
  }
  if (defaults.size() > 1) candidates.insert(candidates.begin(), by_estimate(step, defaults));
  return candidates;
}

}  // namespace quench::cpu
