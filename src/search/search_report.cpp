#include <fmt/core.h>

#include <cmath>

#include "quench/search.h"

namespace quench {

std::string SearchReport::budget_text() const {
  if (measure == "snr") return fmt::format("an SNR of at least {:g} dB", budget);
  if (measure == "agreement")
    return fmt::format("a top-1 agreement of at least {:g}%", 100 * budget);
  if (measure == "metric_drop") return fmt::format("a drop in the metric of at most {:g}", budget);
  return fmt::format("a drop in accuracy of at most {:g} {}", budget,
                     budget == 1 ? "point" : "points");
}

std::string SearchReport::figure_text(const Estimate& figure) const {
  const auto [value, low, high] = figure;
  if (measure == "metric_drop") return fmt::format("{:.3g} ({:.3g} to {:.3g})", value, low, high);
  if (measure == "agreement")
    return fmt::format("{:.1f}% ({:.1f} to {:.1f})", 100 * value, 100 * low, 100 * high);
  if (value == INFINITY) return "no error";
  return fmt::format("{:.1f} {} ({:.1f} to {:.1f})", value, measure == "snr" ? "dB" : "points", low,
                     high);
}

}  // namespace quench
