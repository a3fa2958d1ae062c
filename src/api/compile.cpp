#include "quench/compile.h"

#include "api/dump.h"
#include "api/model_state.h"
#include "api/report.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/symbols.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "onnx/import.h"
#include "passes/freeze.h"
#include "quant/int8.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

void check_options(const CompileOptions& options) {
  if (options.quant != "none" && options.quant != "int8") {
    fail(ErrorCode::kInvalidArgument, "there is no scheme {}; there are none and int8",
         quote(options.quant));
  }
  if (options.tune != "off" && options.tune != "fast" && options.tune != "max") {
    fail(ErrorCode::kInvalidArgument, "--tune is {}, but must be off, fast or max",
         quote(options.tune));
  }
  if (options.quant == "none" && (options.calib || !options.keep_float.empty())) {
    fail(ErrorCode::kInvalidArgument, "{} has no effect on a float model; add --quant int8",
         options.calib ? "--calib" : "--keep-float");
  }
}

// Announces a stage, and gives what reports its progress.
std::function<void(double)> begin_stage(const CompileOptions& options, std::string_view stage) {
  const auto report = [&options, stage](double done) {
    if (options.progress) options.progress(stage, done);
  };
  report(0);
  return report;
}

onnx::ImportedModel read_source(const std::filesystem::path& path, const CompileOptions& options) {
  begin_stage(options, "reading");
  if (is_model_file(path)) {
    fail(ErrorCode::kInvalidModel, "{} is compiled already; give the ONNX model instead",
         quote(path.string()));
  }
  onnx::ShapeRequests requests = {{}, options.shapes};
  for (const auto& [symbol, range] : options.dims)
    requests.dims.push_back({symbol, range.low, range.high});
  return onnx::import_model(path, requests);
}

// For weighing layers against each other, which is worth doing even if the model refuses these
// sizes.
Bindings typical_sizes(const Graph& graph) {
  Graph unchecked = graph;
  unchecked.checks.clear();
  Bindings sizes = sample_sizes(unchecked);
  assume_run_time_sizes(graph, 64, sizes);
  return sizes;
}

void add_nested_layers(const Graph& graph, std::vector<Layer>& layers) {
  for (const Node& node : graph.nodes) {
    for (const Graph* body : bodies_of(node.op)) {
      for (Layer& layer : find_layers(*body, {})) {
        layer.float_reason = "it is inside a branch or a loop";
        layers.push_back(std::move(layer));
      }
      add_nested_layers(*body, layers);
    }
  }
}

void quantize(Pipeline& pipeline, const Target& target, const Backend& backend,
              const CompileOptions& options, CompileReport& report) {
  const Graph& graph = pipeline.graph();
  std::vector<Layer> layers = find_layers(graph, options.keep_float);
  const Bindings sizes = typical_sizes(graph);
  if (target.chain_bounded) bound_for_chains(graph, sizes, layers);
  std::vector<Layer> all_layers = layers;
  add_nested_layers(graph, all_layers);
  report_layers(all_layers, sizes, report);
  Smoothing smoothing;
  if (options.calib) {
    const Calibration calibration = with_context(
        [] { return "the calibration data"; },
        [&] {
          return calibrate(graph, quantized_activations(graph, layers), *options.calib, backend,
                           {options.threads, begin_stage(options, "calibrating")});
        });
    begin_stage(options, "smoothing");
    smoothing = smooth_layers(graph, layers, calibration, options.threads);
    report.calibration_samples = calibration.samples;
    report.smoothed_products = static_cast<int>(smoothing.size());
  }
  begin_stage(options, "quantizing");
  pipeline.run("quantize", [&](const Graph& frozen) {
    return &frozen == &graph ? quantize_int8(frozen, layers, smoothing) : frozen;
  });
}

Choices tune_plan(const Graph& graph, const Plan& plan, const CompileOptions& options,
                  CompileReport& report) {
  if (options.tune == "off") return {};
  TuningOptions tuning = {.threads = options.threads, .progress = begin_stage(options, "tuning")};
  if (options.tune == "max") {
    tuning.samples = 45;
    tuning.seconds = 60;
  }
  try {
    const TuningResult result = tune(plan, sample_inputs(graph, sample_sizes(graph)), tuning);
    report_tuning(result, report);
    return result.choices;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    report.warnings.push_back(fmt::format(
        "the default kernels are kept, as the model does not run on generated inputs: {}",
        error.what()));
    return {};
  }
}

}  // namespace

std::vector<std::string> supported_operators() { return onnx::operator_names(); }

Compilation compile(const std::filesystem::path& onnx, const CompileOptions& options) {
  check_options(options);
  const Target target = target_named(options.target);
  const std::unique_ptr<Backend> backend = local_backend();
  CompileReport report;

  onnx::ImportedModel source = read_source(onnx, options);
  report.source_bytes = source.bytes;
  report.warnings = source.warnings;
  Dump dump(options.dump);
  const PassObserver observer = dump.observer();
  if (observer) observer("import", source.graph, {});

  begin_stage(options, "freezing");
  Pipeline pipeline(std::move(source.graph), observer);
  freeze(pipeline);
  if (options.quant != "none") quantize(pipeline, target, *backend, options, report);

  begin_stage(options, "fusing");
  fold_affine(pipeline);
  pack_for(*backend, pipeline);
  ModelFile file = {pipeline.finish(), target.name, options.quant, {}, source.frozen_inputs};
  Plan plan = lower(file.graph, *backend, observer);
  report_slow_steps(plan, report);

  file.choices = tune_plan(file.graph, plan, options, report);
  dump.write_tuning(report.tuning);
  return {make_model(std::move(file), std::move(plan)), std::move(report)};
}

}  // namespace quench
