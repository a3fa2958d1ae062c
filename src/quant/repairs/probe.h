// What a change to a model does to its outputs, on a few samples.
#pragma once

#include "quant/calibration/watch.h"

namespace quench {

class OutputProbe {
 public:
  // Runs the float graph on the data, and keeps that and its outputs. The back end must outlive
  // this.
  OutputProbe(const Graph& graph, const Dataset& data, const Backend& backend,
              const WatchOptions& options);

  // Of the float output that `candidate` gets most wrong. An output whose size depends on the data
  // counts only where the sizes agree.
  double snr_db(const Graph& candidate) const;

 private:
  struct Case {
    data::Batch batch;
    std::vector<Tensor> outputs;
  };

  const Backend& backend_;
  WatchOptions options_;
  std::vector<Case> cases_;
};

struct Culprit {
  size_t layer = 0;
  // With no other layer quantized.
  double snr_db = 0;
};

// Layers that alone leave less than `least_snr_db`, worst first. A set of layers does at least
// about as much harm as each of them, so only sets that fail are halved, the worst first. Once both
// halves of one pass, no layer is left that fails by more than about 3 dB, and the search ends.
std::vector<Culprit> find_culprits(
    size_t layer_count, const std::function<double(std::span<const size_t> layers)>& snr_with_only,
    double least_snr_db);

}  // namespace quench
