// What `--quant auto` is asked for, and what it found.
#pragma once

#include <functional>

#include "quench/measure.h"

namespace quench {

// Higher is better. The three lists have an entry for each of some samples: the outputs to judge,
// the float model's, and the sample's place in the data.
using Metric =
    std::function<double(std::span<const Record> outputs, std::span<const Record> reference,
                         std::span<const int64_t> samples)>;

// At most one of the first three. With none, it is an SNR of kDefaultSnr.
struct Budget {
  static constexpr double kDefaultSnr = 25;

  // In dB, of the worst float output.
  std::optional<double> min_snr;
  // The share of predictions with the float model's top class.
  std::optional<double> min_agreement;
  // From the float model: in points of top-1 accuracy with labels, or in a metric's own units.
  std::optional<double> max_drop;
  // A class for each sample.
  std::optional<std::vector<int64_t>> labels;
  Metric metric;
};

// A whole model that was measured on the search's samples.
struct Trial {
  // Over the float model, in rounds that took turns.
  double speedup = 1;
  // In the budget's units.
  Estimate figure;
  // Of the multiply-adds with constant weights.
  double quantized_share = 0;
  bool meets_budget = false;
  bool is_chosen = false;
};

struct SearchReport {
  // snr, agreement, drop or metric_drop
  std::string measure;
  double budget = 0;
  int64_t calibration_samples = 0;
  int64_t search_samples = 0;
  int64_t held_out_samples = 0;
  // Of the result. None if that is the float model, as exact as the reference.
  std::optional<Estimate> held_out;
  // How many faster models the held-out samples turned down.
  int turned_down = 0;
  double float_ms = 0;
  double speedup = 1;
  // Why the result is the float model; empty if it is not.
  std::string why_float;
  double seconds = 0;
  bool ran_out_of_time = false;
  // In order of time.
  std::vector<Trial> trials;

  // "an SNR of at least 25 dB"
  std::string budget_text() const;
  // "27.1 dB (26.4 to 27.8)"
  std::string figure_text(const Estimate& figure) const;
};

}  // namespace quench
