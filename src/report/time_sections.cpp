// Where the time goes.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "report/chart.h"
#include "report/groups.h"
#include "report/page.h"

namespace quench::report {
namespace {

constexpr size_t kShownSteps = 12;
constexpr size_t kShownTables = 3;
// A module with more than this share starts unfolded.
constexpr double kOpenShare = 0.5;

std::string rate_text(double rate, const std::optional<double>& share) {
  if (rate <= 0) return {};
  return fmt::format("{:.1f}{}", rate, share ? fmt::format(" ({:.0f}%)", 100 * *share) : "");
}

std::string tip_of(size_t index, const StepProfile& step) {
  return fmt::format("{}: {}, {}", index, title_of(step.step), time_text(step.microseconds));
}

// The slowest kinds have a colour each, and the others share grey.
std::vector<Series> series_by_kind(const Profile& profile, Mark mark,
                                   const std::function<std::optional<Point>(size_t)>& point_of) {
  std::vector<Series> all;
  for (const StepGroup& kind : profile.kinds) {
    const int colour = static_cast<int>(all.size());
    if (colour < kColours) all.push_back({colour == kGrey ? "others" : kind.name, mark, colour});
    for (const size_t index : kind.steps) {
      if (const std::optional<Point> point = point_of(index)) all.back().points.push_back(*point);
    }
  }
  return all;
}

Html kinds_table(const Profile& profile) {
  constexpr Column kColumns[] = {
      {"Kind"}, {"Steps", true}, {"Time", true}, {"Share"}, {"GMAC/s", true}};
  std::vector<Row> rows;
  for (const StepGroup& kind : profile.kinds) {
    rows.push_back(
        {kind.name, std::to_string(kind.steps.size()), time_text(kind.microseconds),
         bar(kind.share),
         rate_text(kind.microseconds > 0 ? kind.macs / kind.microseconds / 1e3 : 0, {})});
  }
  return table(kColumns, rows, kShownSteps);
}

Html slowest_steps(const Profile& profile) {
  constexpr Column kColumns[] = {{"Step", true}, {"Source"},       {"Kernel"},    {"Time", true},
                                 {"Share"},      {"GMAC/s", true}, {"GB/s", true}};
  std::vector<size_t> order(profile.steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return profile.steps[i].share; });
  std::vector<Row> rows;
  for (const size_t index : order) {
    const StepProfile& step = profile.steps[index];
    rows.push_back({std::to_string(index), name(title_of(step.step)), step.step.kernel,
                    time_text(step.microseconds), bar(step.share),
                    rate_text(step.gmacs_per_second(), step.share_of_arithmetic),
                    rate_text(step.gigabytes_per_second(), step.share_of_bandwidth)});
  }
  return table(kColumns, rows, kShownSteps);
}

Html steps_of(const Profile& profile, const StepGroup& module) {
  if (module.steps.empty()) return {};
  constexpr Column kColumns[] = {
      {"Step", true},           {"Nodes"},     {"Fused ops"}, {"Precision"},
      {"Rows × columns", true}, {"Time", true}};
  std::vector<Row> rows;
  for (const size_t index : module.steps) {
    const StepInfo& step = profile.steps[index].step;
    rows.push_back({std::to_string(index), name(join(step.sources, ", ", std::identity())),
                    step.ops, step.precision, fmt::format("{} × {}", step.rows, step.columns),
                    time_text(profile.steps[index].microseconds)});
  }
  return table(kColumns, rows, 2 * kShownSteps);
}

// Those of one depth from `next` on, which it moves past them and their parts.
Html modules_from(const Profile& profile, int depth, size_t& next) {
  constexpr size_t kMostInARow = 40;
  Html shown;
  Html rest;
  size_t count = 0;
  while (next < profile.modules.size() && profile.modules[next].depth == depth) {
    const StepGroup& module = profile.modules[next++];
    const Html parts = modules_from(profile, depth + 1, next);
    (count++ < kMostInARow ? shown : rest) +=
        folded(bar(module.share) + " " + name(module.name) + " " +
                   element("span class=dim", time_text(module.microseconds)),
               parts + steps_of(profile, module), module.share > kOpenShare);
  }
  return count <= kMostInARow ? shown
                              : shown + folded(fmt::format("{} more", count - kMostInARow), rest);
}

double total_time(const TuningTable& tuned) {
  const auto chosen = std::ranges::find(tuned.candidates, true, &CandidateTime::chosen);
  return chosen->microseconds.value_or(0) * tuned.count;
}

Html tuning_table(const TuningTable& tuned, bool is_open) {
  constexpr Column kColumns[] = {{"Candidate"}, {"Time", true}, {"Speed, of the best"}, {""}};
  std::vector<CandidateTime> candidates = tuned.candidates;
  std::ranges::stable_sort(candidates, std::greater(), &CandidateTime::share_of_best);
  std::vector<Row> rows;
  for (const CandidateTime& candidate : candidates) {
    rows.push_back({candidate.name,
                    candidate.microseconds ? time_text(*candidate.microseconds) : "not timed",
                    bar(candidate.share_of_best), candidate.chosen ? "chosen" : ""});
  }
  return folded(fmt::format("{} of {} × {} in {}, {} in all, such as ",
                            tuned.count == 1 ? "1 step" : fmt::format("{} steps", tuned.count),
                            tuned.step.rows, tuned.step.columns, tuned.step.precision,
                            time_text(total_time(tuned))) +
                    name(title_of(tuned.step)),
                table(kColumns, rows), is_open);
}

}  // namespace

Html layer_times(const Profile& profile) {
  const auto point_of = [&](size_t index) {
    const StepProfile& step = profile.steps[index];
    return Point{static_cast<double>(index), step.microseconds, tip_of(index, step)};
  };
  return element(
             "p class=dim",
             fmt::format("The {} steps take {}, and a whole call {}. In brackets is the share of "
                         "this machine's ceiling.",
                         profile.steps.size(), time_text(profile.steps_ms * 1e3),
                         time_text(profile.run_ms * 1e3))) +
         chart({"Step"}, {.title = "µs", .has_zero = true},
               series_by_kind(profile, Mark::kBars, point_of), 240) +
         kinds_table(profile) + slowest_steps(profile);
}

Html roofline(const Profile& profile) {
  std::vector<double> intensities;
  std::vector<Series> all = series_by_kind(profile, Mark::kDots, [&](size_t index) {
    const StepProfile& step = profile.steps[index];
    if (step.macs <= 0 || step.bytes <= 0) return std::optional<Point>();
    return std::optional(Point{intensities.emplace_back(step.macs / step.bytes),
                               step.gmacs_per_second(), tip_of(index, step),
                               2.5 + 14 * std::sqrt(step.share)});
  });
  const double bandwidth = profile.ceilings.gigabytes_per_second;
  if (intensities.empty() || bandwidth <= 0) return {};
  double lowest = INFINITY;
  for (const auto& [arithmetic, rate] : profile.ceilings.gmacs_per_second)
    lowest = std::min(lowest, rate);
  for (const auto& [arithmetic, rate] : profile.ceilings.gmacs_per_second) {
    const double corner = rate / bandwidth;
    const double left = std::min(std::ranges::min(intensities), lowest / bandwidth / 2);
    const double right = std::max(std::ranges::max(intensities), corner) * 1.5;
    all.push_back(
        {"", Mark::kLine, kGrey, {{left, left * bandwidth}, {corner, rate}, {right, rate}}});
    all.push_back({"",
                   Mark::kDots,
                   kGrey,
                   {{corner, rate, "", 2, fmt::format("{}: {:.0f} GMAC/s", arithmetic, rate)}}});
  }
  return element(
             "p class=dim",
             fmt::format("Each dot is a step with a product, and grows with its time. The slope is "
                         "memory's {:.1f} GB/s. A step can pass a line if its operands are in a "
                         "cache, or if it saves multiplies by Winograd's method.",
                         bandwidth)) +
         chart({"Multiply-adds for each byte", true}, {"GMAC/s", true}, all, 340);
}

Html module_tree(const Profile& profile) {
  size_t next = 0;
  return modules_from(profile, 0, next);
}

Html tuning_tables(const Account& account) {
  if (!account.compiled) return {};
  std::vector<TuningTable> tables = account.compiled->tuning;
  std::ranges::stable_sort(tables, std::greater(), total_time);
  Html shown;
  Html rest;
  for (size_t i = 0; i < tables.size(); ++i)
    (i < kShownTables ? shown : rest) += tuning_table(tables[i], i == 0);
  if (tables.size() <= kShownTables) return shown;
  return shown + folded(fmt::format("{} more", tables.size() - kShownTables), rest);
}

}  // namespace quench::report
