// The HTML report.
#pragma once

#include "quench/compile.h"
#include "quench/profile.h"
#include "report/html.h"

namespace quench::report {

// Beside the float model.
struct Comparison {
  size_t float_bytes = 0;
  // From rounds that took turns.
  double float_ms = 0;
  double ms = 0;
  Evaluation evaluation;
  // What that was measured on.
  std::string data;
};

// All that a page shows.
struct Account {
  std::string title;
  std::string scheme;
  // Of the timed call.
  std::string inputs;
  size_t bytes = 0;
  Profile profile;
  std::optional<Comparison> comparison = {};
  std::optional<CompileReport> compiled = {};
  std::vector<SparedLayer> float_layers = {};
};

std::string page_of(const Account& account);

// The sections, by the file that has them.
Html verdict(const Account& account);
Html curve(const Account& account);

Html layer_times(const Profile& profile);
Html roofline(const Profile& profile);
Html module_tree(const Profile& profile);
Html tuning_tables(const Account& account);

Html layer_errors(const Account& account);
Html worst_ranges(const Account& account);
Html float_layers(const Account& account);

// "12.3 ms", "45.6 µs"
std::string time_text(double microseconds);
std::string snr_text(double snr_db);

}  // namespace quench::report
