// GPTQ for the layers of a graph.
#pragma once

#include <map>

#include "quant/calibration/watch.h"
#include "quant/columns.h"

namespace quench {

struct WeightsToRound {
  // Of a MatMul or Conv with finite f32 weights [K, N].
  ValueId result = 0;
  ColumnFormat format;
  // As for quantize_columns: none, or K for each group.
  std::vector<float> gains = {};
};

// By result, for the layers that then beat rounding to nearest on rows that were held out. The
// scales are those of quantize_columns. Reads the data once for each gigabyte of moments.
std::map<ValueId, QuantizedColumns> round_with_compensation(const Graph& graph,
                                                            std::span<const WeightsToRound> layers,
                                                            const Dataset& data,
                                                            const Backend& backend,
                                                            const WatchOptions& options);

}  // namespace quench
