#include "quench/compile.h"

#include "api/dump.h"
#include "api/model_state.h"
#include "api/precision.h"
#include "api/quantize.h"
#include "api/report.h"
#include "api/stage.h"
#include "api/tuning.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "onnx/import.h"
#include "passes/freeze.h"

namespace quench {
namespace {

void check_options(const CompileOptions& options) {
  check_quant_options(options);
  if (options.tune != "off" && options.tune != "fast" && options.tune != "max") {
    fail(ErrorCode::kInvalidArgument, "--tune is {}, but must be off, fast or max",
         quote(options.tune));
  }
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

std::unique_ptr<Backend> backend_to_plan_for(const Target& target, const CompileOptions& options,
                                             const std::string& device,
                                             std::string_view precision) {
  const bool is_absent = target.is_cuda() && options.device.empty() && device == "cpu";
  return is_absent ? backend_for_absent(target, precision) : backend_for(target, device, precision);
}

}  // namespace

std::vector<std::string> supported_operators() { return onnx::operator_names(); }

Compilation compile(const std::filesystem::path& onnx, const CompileOptions& options) {
  const Stopwatch stopwatch;
  check_options(options);
  const Target target = target_named(options.target, options.device);
  const std::string device = usable_device(target, options.device);
  const std::unique_ptr<Backend> exact = backend_for(target, device, "f32");
  CompileReport report;

  onnx::ImportedModel source = read_source(onnx, options);
  report.source_bytes = source.bytes;
  report.warnings = source.warnings;
  const std::string precision = choose_precision(source.graph, options, report);
  Dump dump(options.dump);
  const PassObserver observer = dump.observer();
  if (observer) observer("import", source.graph, {});

  begin_stage(options, "freezing");
  Pipeline pipeline(std::move(source.graph), observer);
  freeze(pipeline);
  quantize(pipeline, target, *exact, options, report);

  begin_stage(options, "fusing");
  fold_affine(pipeline);
  apply_precision(pipeline, precision);
  const std::unique_ptr<Backend> backend = backend_to_plan_for(target, options, device, precision);
  pack_for(*backend, pipeline);
  ModelFile file = {pipeline.finish(),    target.name, options.quant, {},
                    source.frozen_inputs, precision};
  Plan plan = lower(file.graph, *backend, observer);
  report_slow_steps(plan, report);

  file.choices = tune_plan(file.graph, plan, options, stopwatch.seconds(), report);
  dump.write_tuning(report.tuning);
  Model model = make_model(std::move(file), std::move(plan));
  dump.write_kernels(model);
  return {std::move(model), std::move(report)};
}

}  // namespace quench
