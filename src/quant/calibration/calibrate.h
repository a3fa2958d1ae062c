// One pass of the float model over the data.
#pragma once

#include "quant/calibration/statistics.h"
#include "quant/calibration/watch.h"
#include "quant/sites.h"

namespace quench {

struct Calibration {
  static constexpr size_t kMostProbes = 16;
  // A sentence has a tenth of an image's rows, and GPTQ needs rows.
  static constexpr size_t kMostProbesOfTokens = 64;

  int64_t samples = 0;
  // For each site.
  std::vector<TensorStatistics> tensors;
  // A few whole samples by their hash, on which the quantized model can be tried.
  std::map<uint64_t, Record> probes;
  // The input that is 0 at padded positions, if one is known.
  std::string mask;

  // Of no samples.
  Calibration(const Graph& graph, std::span<const Site> sites);

  // Of the same sites.
  void merge(const Calibration& other);

  void fields(auto& f) { f(samples)(tensors)(probes)(mask); }
};

// Of the samples that it has kept, those from `first` up to `end`.
Dataset probe_data(const Graph& graph, const Calibration& calibration, size_t first, size_t end);

// Without a mask among the options, padding is found from the graph.
Calibration calibrate(const Graph& graph, std::span<const Site> sites, const Dataset& data,
                      const Backend& backend, const WatchOptions& options);

}  // namespace quench
