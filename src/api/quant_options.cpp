#include "api/quant_options.h"

#include <cfloat>

#include "base/fail.h"
#include "base/text.h"

namespace quench {
namespace {

// The first of them that is given, or nothing.
std::string_view flag_that_needs_a_scheme(const CompileOptions& options) {
  if (options.calib) return "--calib";
  if (!options.stats.empty()) return "--stats";
  if (!options.save_stats.empty()) return "--save-stats";
  if (!options.keep_float.empty()) return "--keep-float";
  if (!options.save_recipe.empty()) return "--save-recipe";
  if (options.ranges != "auto") return "--ranges";
  return options.effort != "normal" ? "--effort" : "";
}

std::string_view flag_that_needs_auto(const CompileOptions& options) {
  const Budget& budget = options.budget;
  if (budget.min_snr) return "--min-snr";
  if (budget.min_agreement) return "--min-agreement";
  if (budget.max_drop) return "--max-drop";
  if (budget.labels) return "--labels";
  if (budget.metric) return "a metric";
  return options.time_limit ? "--time-limit" : "";
}

void check_budget(const CompileOptions& options) {
  const auto refuse = [](bool is_wrong, std::string_view message) {
    if (is_wrong) fail(ErrorCode::kInvalidArgument, "{}", message);
  };
  const auto within = [](const std::optional<double>& value, double low, double high) {
    return !value || (*value >= low && *value <= high);
  };
  const Budget& budget = options.budget;
  const bool has_metric = static_cast<bool>(budget.metric);
  refuse(!options.calib, "--quant auto needs samples to search on; add --calib DATA");
  refuse((budget.min_snr ? 1 : 0) + (budget.min_agreement ? 1 : 0) + (budget.max_drop ? 1 : 0) > 1,
         "give one budget: --min-snr, --min-agreement or --max-drop");
  refuse(!within(budget.min_snr, 0, 1000),
         "--min-snr is in dB, from 0 to 1000; 20 to 40 are usual");
  refuse(!within(budget.min_agreement, 0, 1), "--min-agreement is a fraction from 0 to 1, as 0.99");
  refuse(!within(budget.max_drop, 0, has_metric ? DBL_MAX : 100),
         "--max-drop is in points from 0 to 100, or in a metric's units from 0");
  refuse(budget.max_drop && !budget.labels && !has_metric,
         "--max-drop needs --labels FILE, with a class for each sample of --calib");
  refuse(budget.labels && !budget.max_drop, "--labels is for --max-drop POINTS");
  refuse(has_metric && (!budget.max_drop || budget.labels),
         "a metric takes max_drop, and no labels");
  refuse(!within(options.time_limit, 1e-3, DBL_MAX),
         "--time-limit is a positive number of seconds");
}

void check_data(const std::optional<Scheme>& scheme, const CompileOptions& options) {
  const auto need = [&](bool is_asked_for, std::string_view what) {
    if (!is_asked_for || has_statistics(options)) return;
    fail(ErrorCode::kInvalidArgument,
         "{} needs calibration data\nadd --calib DATA, or --stats FILE from an earlier run", what);
  };
  need(scheme && scheme->scaling == Scaling::kStatic, "--quant " + options.quant);
  need(!options.save_stats.empty(), "--save-stats");
  need(options.ranges != "auto", "--ranges");
  if (options.effort == "max" && !options.calib)
    fail(ErrorCode::kInvalidArgument, "--effort max reads the samples again; add --calib DATA");
}

}  // namespace

std::optional<Scheme> scheme_of(const CompileOptions& options) {
  if (options.quant == "none" || options.quant == "auto") return std::nullopt;
  const Scheme* scheme = std::ranges::find(kSchemes, options.quant, &Scheme::name);
  if (scheme != std::end(kSchemes)) return *scheme;
  fail(ErrorCode::kInvalidArgument, "there is no scheme {}; there are none, {}, auto",
       quote(options.quant),
       join(kSchemes, ", ", [](const Scheme& known) { return std::string(known.name); }));
}

RangeMethod range_method_of(const CompileOptions& options) {
  const std::string_view* name = std::ranges::find(kRangeMethodNames, options.ranges);
  if (name != std::end(kRangeMethodNames))
    return static_cast<RangeMethod>(name - kRangeMethodNames);
  fail(ErrorCode::kInvalidArgument, "--ranges is {}, but must be one of {}", quote(options.ranges),
       join(kRangeMethodNames, ", ", [](std::string_view known) { return std::string(known); }));
}

void check_quant_options(const CompileOptions& options) {
  const std::optional<Scheme> scheme = scheme_of(options);
  range_method_of(options);
  if (options.effort != "normal" && options.effort != "max") {
    fail(ErrorCode::kInvalidArgument, "--effort is {}, but must be normal or max",
         quote(options.effort));
  }
  if (options.group && options.quant != "int4" && options.recipe.empty())
    fail(ErrorCode::kInvalidArgument, "--group is for --quant int4");
  if (options.group && options.group != 32 && options.group != 64 && options.group != 128)
    fail(ErrorCode::kInvalidArgument, "--group is {}, but must be 32, 64 or 128", *options.group);
  if (!options.recipe.empty() && options.quant != "none")
    fail(ErrorCode::kInvalidArgument, "--recipe gives each layer its scheme; leave out --quant");
  if (options.quant == "auto") {
    check_budget(options);
  } else if (const std::string_view flag = flag_that_needs_auto(options); !flag.empty()) {
    fail(ErrorCode::kInvalidArgument, "{} is for the search; use --quant auto", flag);
  }
  if (wants_quantizing(options)) return check_data(scheme, options);
  if (const std::string_view flag = flag_that_needs_a_scheme(options); !flag.empty())
    fail(ErrorCode::kInvalidArgument, "{} has no effect on a float model; add --quant int8", flag);
}

}  // namespace quench
