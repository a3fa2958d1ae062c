#include "cuda/rows.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cuda/source.h"

namespace quench::cuda {
namespace {

struct Tiling {
  // The threads for one row.
  int team;
  int run;
  // For each thread; 0 if the row is read again for each pass.
  int held_runs;
  int team_rows = 1;

  int threads() const { return std::max(team, 128); }
};

std::vector<Tiling> tilings_for(const Rows& rows, const Gpu& gpu, int64_t typical_rows) {
  if (!rows.columns || *rows.columns == 0) return {{128, 1, 0}, {32, 1, 0}, {512, 1, 0}};
  const int64_t columns = checked_size(*rows.columns, "columns");
  int run = 8;
  while (columns % run != 0) run /= 2;

  // Each element takes its operands' bytes and about one float, of some 128 registers.
  const int element_bytes = 4 + operand_bytes(rows.functor, Span::kPerElement) +
                            operand_bytes(rows.functor, Span::kPerColumn);
  const int most_runs = std::clamp(512 / (element_bytes * run), 1, 8);
  std::vector<Tiling> tilings;
  for (int team = 1; team <= 256; team *= 2) {
    const int held_runs = ceil_div(columns / run, team);
    // Smaller teams would read less than a cache line at a time.
    if (held_runs <= most_runs && (team >= 8 || held_runs == 1)) {
      tilings.push_back({team, run, held_runs});
    }
    if (held_runs == 1) break;
  }
  if (tilings.empty()) return {{512, run, 0}, {128, run, 0}};

  // Many rows want several loads in flight in each thread; few want to be spread over the GPU.
  const int64_t wanted =
      std::clamp<int64_t>(typical_rows * columns / run / (512 * gpu.multiprocessors), 1, 3);
  std::ranges::stable_sort(
      tilings, {}, [&](const Tiling& tiling) { return std::abs(tiling.held_runs - wanted); });

  // Fetching a norm's gains and biases for each row costs more than fetching the row.
  const int shared_bytes = operand_bytes(rows.functor, Span::kPerColumn);
  const Tiling best = tilings[0];
  const bool fills_the_gpu = typical_rows * best.team >= int64_t{1024} * gpu.multiprocessors;
  for (const int team_rows : {3, 2}) {
    const int bytes =
        element_bytes + (team_rows - 1) * operand_bytes(rows.functor, Span::kPerElement);
    if (shared_bytes == 0 || bytes * run * best.held_runs > 512) continue;
    tilings.insert(fills_the_gpu ? tilings.begin() : tilings.end(),
                   {best.team, run, best.held_runs, team_rows});
  }
  return tilings;
}

RowsCandidate candidate_for(const Rows& rows, const Tiling& tiling, const Gpu& gpu) {
  const Config config = Config()
                            .integer("kColumns", rows.columns.value_or(0))
                            .integer("kTeam", tiling.team)
                            .integer("kRun", tiling.run)
                            .integer("kHeldRuns", tiling.held_runs)
                            .integer("kTeamRows", tiling.team_rows)
                            .integer("kThreads", tiling.threads());
  const auto prepare = [=](const RowsParameters& call) -> Launch {
    if (checked_size(call.columns, "columns") != rows.columns.value_or(call.columns)) {
      fail(ErrorCode::kInvalidArgument, "a kernel for rows of {} was called with rows of {}",
           *rows.columns, call.columns);
    }
    if (checked_size(call.rows, "rows") == 0) return {};
    if (call.columns > 0) check_arguments(rows.functor, call.functor);
    return {.blocks = ceil_div(call.rows, tiling.threads() / tiling.team * tiling.team_rows),
            .threads = tiling.threads(),
            .parameters = std::make_shared<RowsParameters>(call)};
  };
  return {fmt::format("rows team={} rows={}", tiling.team, tiling.team_rows),
          instantiate_rows(gpu, config, rows.functor), prepare};
}

}  // namespace

std::vector<RowsCandidate> rows_candidates(const Rows& rows, const Gpu& gpu, int64_t typical_rows) {
  std::vector<RowsCandidate> candidates;
  for (const Tiling& tiling : tilings_for(rows, gpu, checked_size(typical_rows, "rows"))) {
    candidates.push_back(candidate_for(rows, tiling, gpu));
  }
  return candidates;
}

}  // namespace quench::cuda
