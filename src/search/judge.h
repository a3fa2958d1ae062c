// How well a model keeps a budget on some samples, and how sure that is.
#pragma once

#include "quant/calibration/watch.h"
#include "quant/errors/agreement.h"
#include "quench/search.h"

namespace quench {

enum class Measure { kSnr, kAgreement, kDrop, kMetricDrop };

Measure measure_of(const Budget& budget);
double limit_of(const Budget& budget);

struct Sample {
  // Its place in the data.
  int64_t number = 0;
  Record inputs;
  // The float model's outputs.
  Record reference = {};
};

// A model's result for one sample.
struct Score {
  const Sample* sample = nullptr;
  // For each output; empty for one that does not count.
  std::vector<ErrorEnergy> energies = {};
  // The share of its predictions that are the float model's.
  double agreement = 0;
  // 1 if only this model has the label, and -1 if only the float model has.
  int gain = 0;
  // Only for a metric.
  Record outputs = {};
};

class Judge {
 public:
  // The graph is the float model's. It and the budget must outlive this.
  Judge(const Graph& graph, const Budget& budget, WatchOptions options);

  // Fails if the budget cannot be measured on such outputs.
  void add_references(Runner& exact, std::span<Sample> samples) const;
  // The scores refer to the samples.
  std::vector<Score> score(Runner& model, std::span<const Sample> samples) const;

  // In the budget's units. There must be two scores.
  Estimate figure(std::span<const Score> scores) const;
  bool allows(double figure) const;
  // Whether a search may take the model. A few samples often have most of the error, so an SNR
  // must keep the budget with its whole interval.
  bool accepts(const Estimate& figure) const;
  // Whether the held-out samples bear that out. A count on so few is mostly chance: it must hold
  // over all samples, and the held-out interval must reach the budget.
  bool confirms(std::span<const Score> searched, std::span<const Score> held_out) const;

 private:
  void for_each_result(Runner& model, std::span<const Sample> samples,
                       const std::function<void(size_t, const Record&)>& visit) const;
  Score score_of(const Sample& sample, const Record& outputs) const;
  std::vector<int64_t> rows_of(const Sample& sample, const Tensor& output) const;
  size_t class_output(const Record& reference) const;
  double metric_drop(std::span<const Score> scores) const;

  const Graph& graph_;
  const Budget& budget_;
  Measure measure_;
  WatchOptions options_;
};

// Whether the float model is a classifier that hesitates on none of them.
bool has_no_close_call(std::span<const Sample> samples);

// Of the worst output.
double snr_of(std::span<const Score> scores);

}  // namespace quench
