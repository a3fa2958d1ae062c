#pragma once

#include <functional>

#include "ir/graph.h"
#include "plan/backend.h"
#include "quant/statistics.h"
#include "quench/data.h"

namespace quench {

struct Calibration {
  int64_t samples = 0;
  std::map<ValueId, SplitStatistics> statistics;
};

struct CalibrationOptions {
  int threads = 0;
  // Told the share that is done.
  std::function<void(double done)> progress = {};
};

// Runs the float graph once over the data, and watches these f32 values.
Calibration calibrate(const Graph& graph, std::span<const ValueId> values, const Dataset& data,
                      const Backend& backend, const CalibrationOptions& options);

}  // namespace quench
