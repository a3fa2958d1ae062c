#include "cuda/rows.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/checked.h"
#include "cuda/source.h"

namespace quench::cuda {
namespace {

// Up to here, indices have 32 bits, with room for a block's overhang.
constexpr int64_t kLargestSmall = int64_t{1} << 30;

struct Tiling {
  // The threads for one row.
  int team;
  int run;
  // For each thread; 0 if the row is read again for each pass.
  int held_runs;
  int team_rows = 1;

  int threads() const { return std::max(team, 128); }
};

// Lengths that vary get only the longest run or none, and so few sources.
int run_for(const Rows& rows) {
  const int run = longest_run(rows.functor, rows.columns);
  return rows.has_fixed_columns || run == longest_run(rows.functor) ? run : 1;
}

Config config_of(const Rows& rows, int run, int threads) {
  const bool is_fixed = rows.has_fixed_columns && rows.columns <= kLargestSmall;
  return Config()
      .integer("kColumns", is_fixed ? rows.columns : 0)
      .integer("kRun", run)
      .integer("kThreads", threads);
}

auto prepare_blocks(const Rows& rows, int64_t blocks, int threads) {
  return [=](const RowsParameters& call) -> Launch {
    if (call.rows != rows.rows || call.columns != rows.columns) {
      fail(ErrorCode::kInvalidArgument, "a kernel for {} rows of {} was called with {} rows of {}",
           rows.rows, rows.columns, call.rows, call.columns);
    }
    if (call.rows > 0 && call.columns > 0) check_arguments(rows.functor, call.functor);
    return {
        .blocks = blocks, .threads = threads, .parameters = std::make_shared<RowsParameters>(call)};
  };
}

std::vector<Tiling> tilings_for(const Rows& rows, const Gpu& gpu) {
  if (rows.columns == 0) return {{1, 1, 0}};
  const int run = run_for(rows);
  const int64_t runs = rows.has_fixed_columns
                           ? rows.columns / run
                           : static_cast<int64_t>(std::bit_ceil<uint64_t>(rows.columns / run));

  // Each element takes its operands' bytes and about one float, of some 128 registers.
  const int element_bytes = 4 + operand_bytes(rows.functor, Span::kPerElement) +
                            operand_bytes(rows.functor, Span::kPerColumn);
  const int most_runs = std::clamp(512 / (element_bytes * run), 1, 8);
  std::vector<Tiling> tilings;
  for (int team = 1; team <= 256; team *= 2) {
    const int64_t held_runs = ceil_div(runs, team);
    // Smaller teams would read less than a cache line at a time.
    if (held_runs <= most_runs && (team >= 8 || held_runs == 1)) {
      tilings.push_back({team, run, static_cast<int>(held_runs)});
    }
    if (held_runs == 1) break;
  }
  if (tilings.empty()) {
    const bool has_few_rows = rows.rows < 2 * gpu.multiprocessors;
    return {{has_few_rows ? 1024 : 256, run, 0}, {512, run, 0}};
  }

  // Many rows want several loads in flight in each thread; few want to be spread over the GPU.
  const int64_t wanted = std::clamp<int64_t>(rows.rows * runs / (512 * gpu.multiprocessors), 1, 3);
  std::ranges::stable_sort(
      tilings, {}, [&](const Tiling& tiling) { return std::abs(tiling.held_runs - wanted); });

  // Fetching a norm's gains and biases for each row costs more than fetching the row.
  const int shared_bytes = operand_bytes(rows.functor, Span::kPerColumn);
  const Tiling best = tilings[0];
  const bool fills_the_gpu = rows.rows * best.team >= int64_t{1024} * gpu.multiprocessors;
  for (const int team_rows : {3, 2}) {
    const int bytes =
        element_bytes + (team_rows - 1) * operand_bytes(rows.functor, Span::kPerElement);
    if (shared_bytes == 0 || !fills_the_gpu || bytes * run * best.held_runs > 512) continue;
    tilings.insert(tilings.begin(), {best.team, run, best.held_runs, team_rows});
  }
  return tilings;
}

}  // namespace

std::vector<RowsCandidate> rows_candidates(const Rows& rows, const Gpu& gpu) {
  const bool is_small = std::max(rows.rows, rows.columns) <= kLargestSmall;
  std::vector<RowsCandidate> candidates;
  for (const Tiling& tiling : tilings_for(rows, gpu)) {
    const Config config = config_of(rows, tiling.run, tiling.threads())
                              .type("Index", is_small ? DType::kI32 : DType::kI64)
                              .integer("kTeam", tiling.team)
                              .integer("kHeldRuns", tiling.held_runs)
                              .integer("kTeamRows", tiling.team_rows);
    const int64_t blocks = ceil_div(rows.rows, tiling.threads() / tiling.team * tiling.team_rows);
    candidates.push_back({fmt::format("rows team={} rows={}", tiling.team, tiling.team_rows),
                          instantiate_rows(gpu, config, rows.functor),
                          prepare_blocks(rows, blocks, tiling.threads())});
  }
  return candidates;
}

std::vector<RowsCandidate> elementwise_candidates(const Rows& rows, const Gpu& gpu) {
  constexpr int kThreads = 256;
  const int run = run_for(rows);
  const int down = rows.is_transposed ? 8 : 1;
  const int64_t runs = round_up(rows.rows, down) * (rows.columns / run);
  // Several loads in flight in each thread pay only where there are more than the GPU holds.
  const bool is_large = runs >= int64_t{4096} * gpu.multiprocessors;
  std::vector<RowsCandidate> candidates;
  for (const int items : is_large ? std::vector{2, 4, 1} : std::vector{1}) {
    const Config config =
        config_of(rows, run, kThreads)
            .type("Index", runs * run <= kLargestSmall ? DType::kU32 : DType::kU64)
            .flag("kOneRow", rows.is_flat)
            .integer("kDown", down)
            .integer("kItems", items);
    candidates.push_back({fmt::format("elementwise items={}", items),
                          instantiate_with_epilogue("elementwise", gpu, config, rows.functor),
                          prepare_blocks(rows, ceil_div(runs, kThreads * items), kThreads)});
  }
  return candidates;
}

}  // namespace quench::cuda
