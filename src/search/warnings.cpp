#include "search/warnings.h"

#include <fmt/format.h>

namespace quench {
namespace {

void warn_of_weak_evidence(const SearchReport& report, Measure measure,
                           std::span<const Sample> samples, std::vector<std::string>& warnings) {
  if (has_no_close_call(samples)) {
    warnings.emplace_back(
        "the float model is sure of every sample, as it is of its training data; close calls have "
        "most of the error, so the budget may not hold on others\nsearch on validation data");
  }
  if (measure == Measure::kMetricDrop && report.held_out && report.held_out->high < 0)
    warnings.emplace_back("the metric is clearly higher than in float; for an error, negate it");
  if (measure != Measure::kAgreement && measure != Measure::kDrop) return;
  const double allowed = measure == Measure::kDrop ? report.budget / 100 : 1 - report.budget;
  const auto count = static_cast<double>(samples.size());
  if (allowed * count >= 1) return;
  warnings.push_back(
      fmt::format("{} samples are too few to show that this budget holds: each is {:.2g}% of them\n"
                  "give more, or use --min-snr",
                  samples.size(), 100 / count));
}

}  // namespace

std::vector<std::string> warnings_about(const SearchReport& report, const Budget& budget,
                                        std::span<const Sample> samples, bool misses_budget) {
  std::vector<std::string> warnings;
  const bool stays_float = !report.why_float.empty();
  if (stays_float) {
    warnings.push_back(fmt::format("{}the model stays float: {}",
                                   report.ran_out_of_time ? "" : "nothing helps, so ",
                                   report.why_float));
  }
  if (report.ran_out_of_time)
    warnings.emplace_back(
        "the time limit cut the search short; a longer --time-limit may find more");
  if (!stays_float) warn_of_weak_evidence(report, measure_of(budget), samples, warnings);
  if (misses_budget && report.held_out) {
    warnings.push_back(fmt::format(
        "the {} held-out samples give {}, which is outside the budget; {}", report.held_out_samples,
        report.figure_text(*report.held_out),
        stays_float ? "that is with nothing quantized, so try --precision f32"
                    : "over all samples it holds, and more of them would narrow the interval"));
  }
  return warnings;
}

}  // namespace quench
