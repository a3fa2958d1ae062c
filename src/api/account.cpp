// Measures what the HTML report shows.
#include "api/account.h"

#include "api/model_state.h"
#include "api/stage.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "data/samples.h"
#include "quench/explain.h"
#include "report/page.h"
#include "search/timing.h"

namespace quench {
namespace {

constexpr size_t kMostSamples = 128;
constexpr size_t kLayerSamples = 8;
constexpr double kTimingSeconds = 1;

struct Samples {
  std::vector<Record> records;
  std::optional<std::vector<int64_t>> labels = {};
};

Samples pick(const Graph& graph, const Dataset& data, const ReportOptions& options) {
  const int64_t count = data::count_samples(data, graph);
  if (count == 0) fail(ErrorCode::kInvalidInput, "the data for the report has no samples");
  if (options.labels && std::ssize(*options.labels) != count)
    fail(ErrorCode::kInvalidInput, "there are {} labels for {} samples", options.labels->size(),
         count);
  std::vector<int64_t> numbers = data::shuffled_numbers(count);
  numbers.resize(std::min(numbers.size(), kMostSamples));
  Samples samples = {data::pick_samples(data, graph, numbers)};
  if (options.labels) {
    samples.labels.emplace();
    for (const int64_t number : numbers) samples.labels->push_back((*options.labels)[number]);
  }
  return samples;
}

std::string describe(const Record& inputs) {
  return inputs.empty() ? "no inputs" : join(inputs, ", ", [](const NamedTensor& input) {
    return input.name + " " + to_string(input.tensor.shape());
  });
}

void time_both(const Model& model, const Model& reference, const Record& inputs,
               const ReportOptions& options, report::Comparison& comparison) {
  Runner before(reference.state().plan, reference.state().choices, options.threads);
  Runner after(model.state().plan, model.state().choices, options.threads);
  const std::vector<Tensor> tensors = inputs_for(model, inputs);
  const auto check = [&] {
    if (options.progress) options.progress("timing for the report", 0);
  };
  const std::vector<double> seconds =
      time_models({{&before, &after}}, tensors, {kTimingSeconds, check});
  comparison.float_ms = seconds[0] * 1e3;
  comparison.ms = seconds[1] * 1e3;
}

report::Comparison compare(const Model& model, const Model& reference, const Record& inputs,
                           Samples samples, const ReportOptions& options) {
  const Graph& graph = model.state().file.graph;
  report::Comparison comparison = {model_file_bytes(reference.state().file)};
  EvaluationOptions wanted = {samples.labels, options.mask, false, options.threads,
                              options.progress};
  comparison.evaluation =
      evaluate(model, reference, data::dataset_of_samples(graph, samples.records), wanted);
  comparison.data =
      options.data
          ? fmt::format("{} {}", samples.records.size(), options.data_description)
          : "the timed inputs alone; if those were generated, they say little about real ones";
  samples.records.resize(std::min(samples.records.size(), kLayerSamples));
  wanted.labels.reset();
  wanted.layers = true;
  comparison.evaluation.layers =
      evaluate(model, reference, data::dataset_of_samples(graph, samples.records), wanted).layers;
  time_both(model, reference, inputs, options, comparison);
  return comparison;
}

}  // namespace

void write_report(const std::filesystem::path& path, const Model& model,
                  const ReportOptions& options) {
  check_writable(path);
  const ModelFile& file = model.state().file;
  Samples samples;
  if (options.data) samples = pick(file.graph, *options.data, options);
  Record inputs;
  if (options.inputs || !options.data) {
    inputs = options.inputs ? *options.inputs : model.sample_inputs();
  } else {
    data::Batches batches(Dataset({samples.records[0]}), file.graph);
    const std::vector<TensorInfo> infos = model.inputs();
    const std::vector<Tensor> tensors = batches.next().value().inputs;
    for (const Tensor& tensor : tensors) inputs.push_back({infos[inputs.size()].name, tensor});
  }
  if (!options.data) samples = {{inputs}};

  if (options.progress) options.progress("profiling", 0);
  report::Account account = {options.title, file.quant == "none" ? "float" : file.quant,
                             describe(inputs), model_file_bytes(file),
                             profile(model, inputs, {.threads = options.threads})};
  if (options.reference)
    account.comparison = compare(model, *options.reference, inputs, std::move(samples), options);
  account.compiled = options.compiled;
  for (const Remark& remark : file.remarks) {
    if (remark.topic == kLeftFloat)
      account.float_layers.push_back({label_of(remark.sources), remark.text});
  }
  write_text_file(path, report::page_of(account));
}

void write_report_of_job(const OnnxSource& onnx, const Model& model, const Job& job) {
  const CompileOptions& options = job.options;
  const auto* path = std::get_if<std::filesystem::path>(&onnx);
  ReportOptions wanted = {.title = path != nullptr ? path->filename().string() : "model",
                          .mask = job.mask.empty() ? options.mask : job.mask,
                          .compiled = job.report,
                          .threads = options.threads,
                          .progress = options.progress};
  if (options.report_data) {
    wanted.data = options.report_data;
  } else if (job.held_out) {
    wanted.data = job.held_out;
    wanted.labels = job.held_out_labels;
    wanted.data_description = "held-out samples";
  } else if (options.calib) {
    wanted.data = options.calib;
    wanted.data_description = "of the calibration samples, which flatter it a little";
  }
  const Record example = model.sample_inputs({{job.example.begin(), job.example.end()}, {}});
  if (!options.example_shapes.empty()) wanted.inputs = example;
  if (model.quant() != "none" || !options.precision.empty()) {
    begin_stage(options, "compiling float");
    CompileOptions plain = {.target = options.target,
                            .device = options.device,
                            .dims = options.dims,
                            .shapes = options.shapes,
                            .tune = options.tune,
                            .threads = options.threads};
    for (const auto& [name, tensor] : example) plain.example_shapes[name] = tensor.shape();
    wanted.reference = compile(onnx, plain).model;
  }
  write_report(options.report, model, wanted);
}

}  // namespace quench
