#include "api/auto_quantize.h"

#include "api/quantizer.h"
#include "api/report.h"
#include "api/stage.h"
#include "api/tuning.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "data/samples.h"
#include "lower/lower.h"
#include "quench/polling.h"
#include "runtime/sample_inputs.h"
#include "search/search.h"
#include "search/warnings.h"

namespace quench {
namespace {

constexpr double kDefaultSeconds = 300;
// Of the time limit, for tuning the result.
constexpr double kTuningShare = 0.2;
constexpr double kCpuTuningSeconds = 6;
constexpr double kGpuTuningSeconds = 15;
// No further scheme is made after this share of the time.
constexpr double kSchemesShare = 0.35;

constexpr int64_t kFewestSamples = 8;
// From here on, the search has samples that did not calibrate.
constexpr int64_t kSamplesToSeparate = 32;
constexpr int64_t kMostCalibrationSamples = 128;
// Of the time limit, for one run of the float model over the search's samples.
constexpr double kPassShare = 0.08;
constexpr int64_t kMostSearchSamples = 4096;
// For the inputs and outputs of those samples.
constexpr double kMostBytes = 512e6;

// Weights alone in 8 bits pay where so few rows read them that memory sets the pace.
constexpr double kFewRows = 8;
constexpr double kLeastShareWithFewRows = 0.25;

// Places in the shuffled data. Calibration starts at 0, and the held-out samples follow the
// search's.
struct Split {
  int64_t calibration_end = 0;
  int64_t search_start = 0;
  int64_t search_end = 0;
  int64_t end = 0;
};

Split split_samples(int64_t count, int64_t most) {
  if (count < kSamplesToSeparate) {
    const int64_t seen = count - count / 4;
    return {seen, 0, seen, count};
  }
  const int64_t calibration = std::min({count / 4, kMostCalibrationSamples, most});
  const int64_t held_out = std::min((count - calibration) / 3, most);
  const int64_t searched = std::min(count - calibration - held_out, most);
  return {calibration, calibration, calibration + searched, calibration + searched + held_out};
}

double bytes_of(std::span<const Tensor> tensors) {
  double bytes = 0;
  for (const Tensor& tensor : tensors) bytes += static_cast<double>(tensor.byte_size());
  return bytes;
}

// The first is the one to make if there is time for no other.
std::vector<const Scheme*> schemes_to_offer(const Target& target) {
  std::vector<const Scheme*> schemes;
  for (const Scaling scaling : {Scaling::kRunTime, Scaling::kStatic}) {
    if (target.architecture >= 89) schemes.push_back(&scheme_with(DType::kE4M3, scaling));
    schemes.push_back(&scheme_with(DType::kI8, scaling));
  }
  schemes.push_back(&scheme_with(DType::kI8, Scaling::kNone));
  return schemes;
}

double seconds_to_search(const Job& job) {
  const double limit = job.options.time_limit.value_or(kDefaultSeconds);
  if (job.options.tune == "off") return limit;
  return limit - std::min(limit * kTuningShare,
                          job.target.is_cuda() ? kGpuTuningSeconds : kCpuTuningSeconds);
}

class AutoQuantizer {
 public:
  AutoQuantizer(const Graph& graph, Job& job)
      : graph_(graph),
        job_(job),
        deadline_(job.stopwatch, seconds_to_search(job)),
        options_(with_deadline(job.options)),
        quantizer_(graph, job.target, job.exact, options_),
        menu_{quantizer_.base(), find_units(quantizer_.base())},
        report_(job.report.search.emplace()) {
    constexpr const char* kMeasures[] = {"snr", "agreement", "drop", "metric_drop"};
    report_.measure = kMeasures[static_cast<int>(measure_of(options_.budget))];
    report_.budget = limit_of(options_.budget);
  }

  Quantization run() {
    std::optional<SearchResult> result;
    try {
      result = try_search();
    } catch (const OutOfTime&) {
      report_.ran_out_of_time = true;
      report_.why_float = "the time limit came before the search could start";
    }
    const std::vector<const Quantization*> none(menu_.base.layers.size());
    Quantization chosen =
        result ? std::move(result->quantization) : mix(menu_.base, none, report_.why_float);
    report_quantization(chosen, quantizer_.calibration(), job_);
    for (size_t unit = 0; result && unit < menu_.units.size(); ++unit) {
      const UnitFindings& found = result->units[unit];
      for (const size_t layer : menu_.units[unit]) {
        LayerInfo& info = job_.report.layers[layer];
        info.alone_snr_db = found.alone_snr_db;
        if (found.saved_seconds) info.saved_microseconds = *found.saved_seconds * 1e6;
      }
    }
    report_.seconds = job_.stopwatch.seconds();
    for (std::string& warning : warnings_about(report_, options_.budget, samples_, misses_budget_))
      job_.report.warnings.push_back(std::move(warning));
    return chosen;
  }

 private:
  CompileOptions with_deadline(CompileOptions options) const {
    options.progress = [this, inner = options.progress](std::string_view stage, double done) {
      if (!stage.empty()) stage_ = stage;
      if (inner) inner(stage_, done);
      deadline_.check();
    };
    return options;
  }

  std::unique_ptr<Contender> build(Graph graph, bool is_tuned) const {
    Pipeline pipeline(std::move(graph));
    finish_graph(pipeline, job_);
    Plan plan = lower(pipeline.graph(), job_.backend);
    CompileReport ignored;
    const Choices choices =
        is_tuned ? tune_plan(pipeline.graph(), plan, job_.example, options_, 0, ignored)
                 : Choices();
    return std::make_unique<Contender>(std::move(plan), options_.threads, choices);
  }

  std::vector<int64_t> shuffled_samples() const {
    const int64_t count = with_context([] { return "the calibration data"; },
                                       [&] { return data::count_samples(data(), graph_); });
    if (count < kFewestSamples) {
      fail(ErrorCode::kInvalidInput,
           "--quant auto needs at least {} samples, to search on some and confirm on others, but "
           "the data has {}\n128 are better",
           kFewestSamples, count);
    }
    if (const auto& labels = options_.budget.labels; labels && std::ssize(*labels) != count)
      fail(ErrorCode::kInvalidInput, "there are {} labels for {} samples", labels->size(), count);
    return data::shuffled_numbers(count);
  }

  const Dataset& data() const { return options_.calib.value(); }

  // Times the float model on a sample, which is then the typical call unless the user gave one.
  int64_t most_samples(int64_t number) {
    data::Batches batches(Dataset(data::pick_samples(data(), graph_, {&number, 1})), graph_);
    const data::Batch batch = batches.next().value();
    inputs_ = batch.inputs;
    const double bytes = bytes_of(inputs_) + bytes_of(in_float_->runner.run(inputs_));
    const Stopwatch stopwatch;
    in_float_->runner.run(inputs_);
    const double calls = std::min(deadline_.seconds() * kPassShare / stopwatch.seconds(),
                                  kMostBytes / std::max(bytes, 1.0));
    return static_cast<int64_t>(std::clamp<double>(calls * static_cast<double>(batch.rows),
                                                   kFewestSamples, kMostSearchSamples));
  }

  void choose_typical_call() {
    std::map<std::string, Extents> shapes;
    for (const Node* input : graph_.inputs()) {
      const Extents& shape = inputs_[shapes.size()].shape();
      shapes[input->as<Input>()->name] = shape;
    }
    const Bindings of_sample = open_sizes_in(graph_, shapes);
    job_.example.insert(of_sample.begin(), of_sample.end());
    if (job_.example != of_sample)
      inputs_ = sample_inputs(graph_, sample_sizes(graph_, job_.example));
    const Stopping stopping = {0.05, [&] { deadline_.check(); }};
    report_.float_ms = 1e3 * time_models({{&in_float_->runner}}, inputs_, stopping)[0];
  }

  void share_out_samples() {
    const std::vector<int64_t> numbers = shuffled_samples();
    begin_stage(options_, "timing float");
    in_float_ = build(graph_, false);
    const Split split =
        split_samples(std::ssize(numbers), with_context([] { return "the calibration data"; },
                                                        [&] { return most_samples(numbers[0]); }));
    choose_typical_call();
    const std::vector<Record> records =
        data::pick_samples(data(), graph_, std::span(numbers).first(split.end));
    for (int64_t i = split.search_start; i < split.end; ++i)
      samples_.push_back({numbers[i], records[i]});
    report_.search_samples = split.search_end - split.search_start;
    report_.held_out_samples = split.end - split.search_end;
    job_.held_out =
        data::dataset_of_samples(graph_, {records.begin() + split.search_end, records.end()});
    if (const auto& labels = options_.budget.labels) {
      job_.held_out_labels.emplace();
      for (int64_t i = split.search_end; i < split.end; ++i)
        job_.held_out_labels->push_back((*labels)[numbers[i]]);
    }
    quantizer_.calibrate(data::dataset_of_samples(
                             graph_, {records.begin(), records.begin() + split.calibration_end}),
                         job_.example);
    report_.calibration_samples = split.calibration_end;
  }

  double weights_of(const Layer& layer) const {
    return static_cast<double>(LayerWeights(graph_, layer).matrix.size());
  }

  // Convolutions would get static scales in a scheme with run-time ones too.
  bool suits(const Scheme& scheme, const Layer& layer) const {
    if (!layer.is_product_to_quantize()) return false;
    if (scheme.scaling == Scaling::kNone)
      return layer.macs_at(quantizer_.sizes()) <= kFewRows * weights_of(layer);
    return scheme.scaling == Scaling::kStatic || !layer.is_convolutional;
  }

  bool is_worth_making(const Scheme& scheme) const {
    double all = 0;
    double suited = 0;
    for (const Layer& layer : menu_.base.layers) {
      const double work = scheme.scaling != Scaling::kNone ? layer.macs_at(quantizer_.sizes())
                          : layer.is_product_to_quantize() ? weights_of(layer)
                                                           : 0;
      all += work;
      suited += suits(scheme, layer) ? work : 0;
    }
    const double least = scheme.scaling == Scaling::kNone ? kLeastShareWithFewRows : 0.01;
    return suited > least * all;
  }

  void make_schemes() {
    for (const Scheme* scheme : schemes_to_offer(job_.target)) {
      if (!is_worth_making(*scheme)) continue;
      if (!menu_.schemes.empty() &&
          deadline_.seconds_left() < deadline_.seconds() * (1 - kSchemesShare)) {
        report_.ran_out_of_time = true;
        break;
      }
      menu_.schemes.push_back(quantizer_.quantize(*scheme, [&](size_t index) {
        const Layer& layer = menu_.base.layers[index];
        return layer.kind == Layer::Kind::kTable ? menu_.schemes.empty() : suits(*scheme, layer);
      }));
    }
  }

  std::optional<SearchResult> try_search() {
    // On the user's data, one run of a model with a loop may never end.
    std::optional<Polling> polling(std::in_place, [&] { deadline_.check(); });
    share_out_samples();
    const auto keep_stage = [&](double done) { options_.progress({}, done); };
    const Judge judge(graph_, options_.budget,
                      {options_.threads, quantizer_.calibration()->mask, keep_stage});
    const bool is_float_exact = job_.precision == "f32";
    begin_stage(options_, "running float");
    if (is_float_exact) {
      judge.add_references(in_float_->runner, samples_);
    } else {
      Contender exact(lower(graph_, job_.exact), options_.threads);
      judge.add_references(exact.runner, samples_);
    }
    polling.reset();
    make_schemes();
    if (menu_.schemes.empty()) {
      report_.why_float = "it has no product or convolution that could be faster in 8 bits";
      return std::nullopt;
    }
    const std::span<const Sample> samples = samples_;
    SearchResult result = search(
        {.graph = graph_,
         .menu = menu_,
         .judge = judge,
         .searched = samples.first(report_.search_samples),
         .held_out = samples.subspan(report_.search_samples),
         .inputs = inputs_,
         .sizes = quantizer_.sizes(),
         .build = [&](Graph graph, bool is_tuned) { return build(std::move(graph), is_tuned); },
         .in_float = *in_float_,
         .is_float_exact = is_float_exact,
         .explores = !options_.report.empty(),
         .threads = options_.threads,
         .deadline = deadline_,
         .progress = options_.progress},
        report_);
    misses_budget_ = report_.held_out && !judge.allows(report_.held_out->value);
    return result;
  }

  const Graph& graph_;
  Job& job_;
  Deadline deadline_;
  // An empty name for a stage means the latest.
  mutable std::string stage_;
  CompileOptions options_;
  Quantizer quantizer_;
  Menu menu_;
  SearchReport& report_;
  std::unique_ptr<Contender> in_float_;
  // Of a typical call.
  std::vector<Tensor> inputs_;
  // The search's, and then the held-out ones.
  std::vector<Sample> samples_;
  bool misses_budget_ = false;
};

}  // namespace

Quantization search_schemes(const Graph& graph, Job& job) {
  const auto is_real = [&](const GraphOutput& output) {
    return is_float(graph.type(output.value).dtype);
  };
  if (measure_of(job.options.budget) == Measure::kSnr &&
      std::ranges::none_of(graph.outputs, is_real))
    fail(ErrorCode::kInvalidArgument,
         "the model has no float output for an SNR\nuse --min-agreement");
  const std::shared_ptr<Accelerator> device = job.backend.accelerator();
  if (job.target.is_cuda() && (!device || !device->obstacle().empty())) {
    fail(ErrorCode::kUnsupported,
         "--quant auto times each layer on the target, and there is no {} to run on here\nsearch "
         "where there is one, with --save-recipe, and apply that here with --recipe",
         job.target.name);
  }
  if (!job.target.is_cuda() && job.target.name != target_named("cpu").name) {
    job.report.warnings.push_back(fmt::format(
        "the search times layers on this CPU, which is no {}; they may rank otherwise there",
        job.target.name));
  }
  return AutoQuantizer(graph, job).run();
}

}  // namespace quench
