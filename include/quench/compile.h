// From an ONNX file to a model.
#pragma once

#include <optional>

#include "quench/search.h"

namespace quench {

// The sizes that an open axis may take, both ends included.
struct DimRange {
  int64_t low = 0;
  int64_t high = 0;
};

// A serialized model. Its memory need only last until compile() returns.
struct OnnxInMemory {
  Tensor bytes;
  // What its tensors name as the location of their external data.
  std::map<std::string, Tensor> external_data = {};
};

using OnnxSource = std::variant<std::filesystem::path, OnnxInMemory>;

// These mirror the flags of `quench compile`.
struct CompileOptions {
  // none, int8, int8-static, int8-weight, fp8, fp8-static, int4, auto
  std::string quant = "none";
  // For int4, the weights that share a scale: 32, which is the default, 64 or 128.
  std::optional<int64_t> group;
  std::optional<Dataset> calib;
  // For auto, as is the time in seconds that compiling may take; by default 300.
  Budget budget;
  std::optional<double> time_limit;
  // A scheme for each layer, in place of `quant`; and where to write the ones that were used.
  std::filesystem::path recipe;
  std::filesystem::path save_recipe;
  // The input that is 0 at padded positions of `calib`. By default it is found from the graph.
  std::string mask;
  // Such an input, whose padded positions the model is not to compute.
  std::string ragged;
  // Files of statistics, which are merged with each other and with those of `calib`.
  std::vector<std::filesystem::path> stats;
  // Where to write the merged statistics.
  std::filesystem::path save_stats;
  // For static scales: auto, minmax, percentile, entropy, mse
  std::string ranges = "auto";
  // normal, max
  std::string effort = "normal";
  // Of what stays float: f32, tf32, bf16, f16. By default the model's own, and bf16 for a quantized
  // model on a GPU.
  std::string precision;
  // cpu, cpu:avx2, cpu:dot, cuda, cuda:sm_90
  std::string target = "cpu";
  // Where it is calibrated, tuned and then run: cpu, cuda, cuda:N. By default the target's kind.
  std::string device;
  std::map<std::string, DimRange> dims;
  std::map<std::string, Extents> shapes;
  // off, fast, max
  std::string tune = "fast";
  // The inputs' shapes in a typical call, at which kernels are chosen. They fix nothing. By
  // default they are those of a calibration sample.
  std::map<std::string, Extents> example_shapes;
  // Shell patterns for names of nodes or modules.
  std::vector<std::string> keep_float;
  // A folder for the graph after each pass, the programs, the memory plan and the log.
  std::filesystem::path dump;
  // For stages, rewrites, refusals and tuning, as JSON lines.
  std::filesystem::path log;
  // An HTML page, and the samples on which it compares the model with float. By default those are
  // the ones that auto held out, or else `calib`.
  std::filesystem::path report;
  std::optional<Dataset> report_data;
  // For calibrating and tuning; 0 means all that are available.
  int threads = 0;
  Progress progress;

  // By a flag's name without its dashes, and its argument: set("dim", "tokens=1..512"). All but
  // "calib". "labels" names a file.
  void set(std::string_view name, const std::string& value);
};

// A layer that is not quantized as the scheme would have it.
struct SparedLayer {
  std::string name;
  std::string reason;
  bool has_weights = true;
};

// A product, a convolution, a table or attention.
struct LayerInfo {
  // Of its first node.
  std::string name;
  std::string module;
  // A scheme, "float" or "as it came".
  std::string scheme;
  // Why it is float, or has run-time scales in a static scheme.
  std::string reason;
  // Whether a recipe can quantize it.
  bool is_eligible = false;
  // Where auto measured them: the output's SNR with only this layer in its fastest scheme, and
  // the time which that saves. Layers that read one tensor share both.
  std::optional<double> alone_snr_db = {};
  std::optional<double> saved_microseconds = {};
  // With calibration: the ends of its input's channels, neighbours merged to leave at most 96.
  std::vector<float> lows = {};
  std::vector<float> highs = {};
  // The largest magnitude of the largest channel, over that of the median one.
  double outlier_ratio = 0;
};

struct CandidateTime {
  std::string name;
  // None for one that was not timed, or whose result differed from the default's.
  std::optional<double> microseconds;
  // The fastest candidate's time over this one's.
  double share_of_best = 0;
  bool chosen = false;
};

// The timings for steps that are alike.
struct TuningTable {
  StepInfo step;
  int count = 0;
  std::vector<CandidateTime> candidates;
};

struct CompileReport {
  // With its external data.
  size_t source_bytes = 0;
  // Products and convolutions with constant weights. Those that came quantized count as quantized.
  int products = 0;
  int quantized_products = 0;
  int quantized_tables = 0;
  // Of the quantized products.
  int products_in_4_bits = 0;
  // Of all multiply-adds, attention's included, at the sizes of a typical call.
  double quantized_share = 0;
  // Of those with constant weights.
  double weighted_share = 0;
  // Empty for a float model.
  std::vector<SparedLayer> float_layers;
  // Those that have run-time scales in place of static ones.
  std::vector<SparedLayer> run_time_layers;
  // Those that have 8 bits in place of 4.
  std::vector<SparedLayer> wide_layers;

  // In the model's order; empty for a float model.
  std::vector<LayerInfo> layers;
  // With auto.
  std::optional<SearchReport> search;

  int64_t calibration_samples = 0;
  // Of the worst float output, on a few of those samples.
  std::optional<double> calibration_snr_db;
  // How many static scales each kind of range gave.
  std::map<std::string, int> ranges;
  int smoothed_products = 0;
  int equalized_products = 0;
  int corrected_biases = 0;
  int compensated_products = 0;

  std::vector<TuningTable> tuning;
  std::vector<std::string> warnings;
};

struct Compilation {
  Model model;
  CompileReport report;
};

Compilation compile(const OnnxSource& onnx, const CompileOptions& options = {});

// Only the first part of compile(): writes `options.save_stats`, from `calib` and `stats`.
void save_statistics(const OnnxSource& onnx, const CompileOptions& options);

// The files that it needs beside it, by the locations that it names.
std::vector<std::string> external_data_of(const OnnxSource& onnx,
                                          const CompileOptions& options = {});

// Those that the compiled model will have.
std::vector<TensorInfo> inputs_of(const OnnxSource& onnx, const CompileOptions& options = {});

// The ONNX operators that compile() takes, sorted. Those outside the standard domain are named as
// in "com.microsoft.Attention".
std::vector<std::string> supported_operators();

// Each candidate with its time and its share of the best's speed.
std::string to_string(const TuningTable& table);

}  // namespace quench
