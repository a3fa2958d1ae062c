// What the stages of one compile() share.
#pragma once

#include "base/stopwatch.h"
#include "lower/target.h"
#include "quench/compile.h"
#include "runtime/model_file.h"

namespace quench {

struct Job {
  const CompileOptions& options;
  Stopwatch stopwatch;
  Target target;
  // Runs the float model, in f32.
  const Backend& exact;
  // Plans the result, which has this precision.
  const Backend& backend;
  std::string precision;
  // The sizes of a typical call, as far as they are known.
  Bindings example = {};

  CompileReport report = {};
  std::vector<Remark> remarks = {};
  // The input that is 0 at padded positions, if calibration knows one.
  std::string mask = {};
  // The samples that a search did not see, and their labels.
  std::optional<Dataset> held_out = {};
  std::optional<std::vector<int64_t>> held_out_labels = {};
};

// The passes between quantizing and the file.
void finish_graph(Pipeline& pipeline, const Job& job);

}  // namespace quench
