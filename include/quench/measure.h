// Running a model over data, timing it, and comparing it with another.
#pragma once

#include <optional>

#include "quench/model.h"
#include "quench/progress.h"

namespace quench {

struct RunOptions {
  // Without a size, each record is one call.
  std::optional<int64_t> batch;
  int threads = 0;
  Progress progress;
  // In seconds, for each call.
  std::optional<double> deadline = {};
};

// The outputs of all calls, joined along axis 0.
Record run(const Model& model, const Dataset& data, const RunOptions& options = {});

struct BenchmarkOptions {
  // By default, as many as take about two seconds, and at least five.
  std::optional<int64_t> runs;
  // Of each session. By default the sessions share out those that are available.
  int threads = 0;
  // Those that run at once, each making `runs` calls.
  int sessions = 1;
};

struct Timing {
  double median_ms = 0;
  double min_ms = 0;
  double p90_ms = 0;
  int64_t runs = 0;
  int threads = 0;
  // That one run executes.
  int64_t macs = 0;
  // On a GPU: the median time of a call whose inputs and outputs are in the host's memory.
  std::optional<double> host_median_ms = {};
  int sessions = 1;
  // By all sessions together.
  double runs_per_second = 0;
};

// Times single calls, after warming up. On a GPU it is the device's time, with the inputs there;
// but several sessions are timed from and to the host's memory.
Timing benchmark(const Model& model, const Record& inputs, const BenchmarkOptions& options = {});

struct EvaluationOptions {
  // A class for each sample, compared with the first output of shape [samples, classes].
  std::optional<std::vector<int64_t>> labels;
  // An input that is zero at padded positions. Outputs that start with its shape are compared
  // without them.
  std::string mask;
  // Whether to measure each quantized layer too, which reads the data again.
  bool layers = false;
  int threads = 0;
  Progress progress;
};

struct OutputAgreement {
  std::string name;
  // 10 log10(sum of reference squared / sum of error squared). Infinite if the two are identical;
  // minus infinity if a value is NaN or infinite on one side only.
  double snr_db = 0;
  // The mean over samples.
  double cosine = 0;
  // For an output of shape [samples, classes].
  std::optional<double> top1_agreement;
  bool masked = false;
};

// A figure, with its 95% confidence interval.
struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

struct Accuracy {
  Estimate model;
  Estimate reference;
  // The model's less the reference's. The samples are paired, so its interval is much the
  // narrowest.
  Estimate change;
};

// Of a layer's result with its bias, before any activation, and without any rescaling of channels.
struct LayerAgreement {
  // Of the float model's nodes, and of their modules where the exporter noted them.
  std::vector<std::string> sources;
  std::vector<std::string> modules;
  // How its weights are stored.
  DType weights = DType::kI8;
  // Given the float model's input to this layer; none if its rounding cannot be repeated on that.
  std::optional<double> alone_snr_db;
  // With the errors of all layers before it.
  double accumulated_snr_db = 0;
};

// Of a language model, over every token that follows another.
struct Perplexity {
  double model = 0;
  double reference = 0;
  // The mean of KL(reference || model), in nats.
  double kl_divergence = 0;
  // The share of positions at which the two find the same token likeliest.
  double top1_agreement = 0;
  int64_t tokens = 0;
};

struct Evaluation {
  int64_t samples = 0;
  std::vector<OutputAgreement> outputs;
  // With labels.
  std::optional<Accuracy> accuracy;
  // If asked for: the worst alone first.
  std::vector<LayerAgreement> layers;
  // Reasons not to take the figures at face value.
  std::vector<std::string> warnings;
  std::optional<Perplexity> perplexity = {};
};

// Streams `data` through both models, and compares their outputs by name.
Evaluation evaluate(const Model& model, const Model& reference, const Dataset& data,
                    const EvaluationOptions& options = {});

}  // namespace quench
