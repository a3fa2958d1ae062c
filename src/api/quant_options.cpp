#include "api/quant_options.h"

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
  if (options.ranges != "auto") return "--ranges";
  return options.effort != "normal" ? "--effort" : "";
}

void check_data(const Scheme& scheme, const CompileOptions& options) {
  const auto need = [&](bool is_asked_for, std::string_view what) {
    if (!is_asked_for || has_statistics(options)) return;
    fail(ErrorCode::kInvalidArgument,
         "{} needs calibration data\nadd --calib DATA, or --stats FILE from an earlier run", what);
  };
  need(scheme.scaling == Scaling::kStatic, fmt::format("--quant {}", scheme.name));
  need(!options.save_stats.empty(), "--save-stats");
  need(options.ranges != "auto", "--ranges");
  if (options.effort == "max" && !options.calib)
    fail(ErrorCode::kInvalidArgument, "--effort max reads the samples again; add --calib DATA");
}

}  // namespace

std::optional<Scheme> scheme_of(const CompileOptions& options) {
  if (options.quant == "none") return std::nullopt;
  const Scheme* scheme = std::ranges::find(kSchemes, options.quant, &Scheme::name);
  if (scheme != std::end(kSchemes)) return *scheme;
  fail(ErrorCode::kInvalidArgument, "there is no scheme {}; there are none, {}",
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
  if (scheme) return check_data(*scheme, options);
  if (const std::string_view flag = flag_that_needs_a_scheme(options); !flag.empty())
    fail(ErrorCode::kInvalidArgument, "{} has no effect on a float model; add --quant int8", flag);
}

}  // namespace quench
