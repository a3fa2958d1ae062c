#include "report/page.h"

#include <fmt/core.h>

#include <cmath>

namespace quench::report {

std::string time_text(double microseconds) {
  if (microseconds >= 1e5) return fmt::format("{:.0f} ms", microseconds / 1e3);
  return microseconds >= 1e3 ? fmt::format("{:.2f} ms", microseconds / 1e3)
                             : fmt::format("{:.1f} µs", microseconds);
}

std::string snr_text(double snr_db) {
  if (std::isfinite(snr_db)) return fmt::format("{:.1f} dB", snr_db);
  return snr_db > 0 ? "no error" : "not finite";
}

std::string page_of(const Account& account) {
  const Profile& profile = account.profile;
  const Section sections[] = {
      {"verdict", "Verdict", verdict(account)},
      {"curve", "Speed against accuracy", curve(account)},
      {"time", "Time by layer", layer_times(profile)},
      {"error", "Error by layer", layer_errors(account)},
      {"roofline", "Roofline", roofline(profile)},
      {"ranges", "Ranges of the worst tensors", worst_ranges(account)},
      {"tuning", "Tuning", tuning_tables(account)},
      {"modules", "Graph by module", module_tree(profile)},
      {"float", "Left in float", float_layers(account)},
  };
  return document(account.title,
                  fmt::format("{} on {}, {} {}. Timed with ", account.scheme, profile.machine,
                              profile.threads, profile.threads == 1 ? "thread" : "threads") +
                      name(account.inputs) + ".",
                  sections);
}

}  // namespace quench::report
