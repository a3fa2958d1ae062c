#pragma once

#include "quench/compile.h"

namespace quench {

// Announces a stage, and gives what reports its progress.
inline std::function<void(double)> begin_stage(const CompileOptions& options,
                                               std::string_view stage) {
  const auto report = [&options, stage](double done) {
    if (options.progress) options.progress(stage, done);
  };
  report(0);
  return report;
}

}  // namespace quench
