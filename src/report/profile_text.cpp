// A profile for a terminal.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "report/groups.h"

namespace quench {
namespace {

// Smaller modules are left out of the tree.
constexpr double kLeastModuleShare = 0.05;

std::string rate_text(double rate, const std::optional<double>& share) {
  if (rate <= 0) return {};
  return fmt::format("{:.1f} {:>6}", rate, share ? fmt::format("({:.0f}%)", 100 * *share) : "");
}

std::string steps_text(const Profile& profile) {
  size_t kernel_width = std::string_view("kernel").size();
  size_t kind_width = 0;
  for (const StepProfile& step : profile.steps) {
    kernel_width = std::max(kernel_width, step.step.kernel.size());
    kind_width = std::max(kind_width, step.kind.size());
  }
  std::string text = fmt::format(
      "{:>4}  {:>9}  {:>6}  {:>14}  {:>13}  {:<{}}  {:<{}}  {:>14}  source\n", "step", "us",
      "share", "GMAC/s", "GB/s", "kind", kind_width, "kernel", kernel_width, "rows x columns");
  bool has_changing_sizes = false;
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    const StepProfile& step = profile.steps[i];
    const double last_macs = step.calls * static_cast<double>(step.step.macs);
    has_changing_sizes |= std::abs(step.macs - last_macs) > 1e-6 * last_macs;
    text += fmt::format(
        "{:>4}  {:>9.1f}  {:>5.1f}%  {:>14}  {:>13}  {:<{}}  {:<{}}  {:>14}  {}{}\n", i,
        step.microseconds, 100 * step.share,
        rate_text(step.gmacs_per_second(), step.share_of_arithmetic),
        rate_text(step.gigabytes_per_second(), step.share_of_bandwidth), step.kind, kind_width,
        step.step.kernel, kernel_width, fmt::format("{} x {}", step.step.rows, step.step.columns),
        printable(report::title_of(step.step)),
        step.calls != 1 ? fmt::format(" ({:g} calls)", step.calls) : "");
  }
  if (has_changing_sizes)
    text += "sizes changed: the figures are means, and the shapes and kernels the last call's\n";
  return text;
}

std::string groups_text(std::string_view heading, std::span<const StepGroup> groups, double least) {
  std::string text = fmt::format("\n{:>15}  {:>6}  {:>7}  {}\n", "us", "share", "GMAC/s", heading);
  for (const StepGroup& group : groups) {
    if (group.depth > 0 && group.share < least) continue;
    const bool has_rate = group.macs > 0 && group.microseconds > 0;
    text +=
        fmt::format("{:>15.1f}  {:>5.1f}%  {:>7}  {}{}\n", group.microseconds, 100 * group.share,
                    has_rate ? fmt::format("{:.1f}", group.macs / group.microseconds / 1e3) : "",
                    std::string(2 * static_cast<size_t>(group.depth), ' '), printable(group.name));
  }
  return text;
}

}  // namespace

std::string to_string(const Profile& profile) {
  std::string text = steps_text(profile) +
                     groups_text("module", profile.modules, kLeastModuleShare) +
                     groups_text("kind", profile.kinds, 0);
  text += fmt::format("\nthe steps take {:.4g} ms, and a whole call {:.4g} ms, over {} {}\n",
                      profile.steps_ms, profile.run_ms, profile.runs,
                      profile.runs == 1 ? "run" : "runs");
  text += fmt::format("in brackets, the share of the ceilings of {} with {} {}:", profile.machine,
                      profile.threads, profile.threads == 1 ? "thread" : "threads");
  for (const auto& [arithmetic, rate] : profile.ceilings.gmacs_per_second)
    text += fmt::format(" {:.0f} GMAC/s in {},", rate, arithmetic);
  return text + fmt::format(" {:.1f} GB/s from memory\n", profile.ceilings.gigabytes_per_second);
}

}  // namespace quench
