// Finds the fastest mixture of schemes that keeps a budget. docs/budgets.md has the method.
#pragma once

#include "search/deadline.h"
#include "search/judge.h"
#include "search/timing.h"

namespace quench {

// All that it refers to must outlive the search.
struct SearchSetting {
  const Graph& graph;
  const Menu& menu;
  const Judge& judge;
  std::span<const Sample> searched;
  std::span<const Sample> held_out;
  // Of a typical call, at which everything is timed.
  std::span<const Tensor> inputs;
  Bindings sizes;
  // Makes of a quantized graph what the target would run.
  std::function<std::unique_ptr<Contender>(Graph graph, bool is_tuned)> build;
  Contender& in_float;
  // Whether that is the reference, and has no lower precision.
  bool is_float_exact = true;
  // Whether to try more models than the choice needs, for a curve.
  bool explores = false;
  int threads = 0;
  const Deadline& deadline;
  // It may throw OutOfTime, as may the judge's.
  Progress progress;
};

// For the layers of a unit, in its fastest form.
struct UnitFindings {
  std::optional<double> alone_snr_db;
  std::optional<double> saved_seconds;
};

struct SearchResult {
  Quantization quantization;
  // For each unit.
  std::vector<UnitFindings> units;
};

// Fills in what it finds of the report. If time runs out, the result is the best confirmed so far.
SearchResult search(const SearchSetting& setting, SearchReport& report);

}  // namespace quench
