#include "quench/compile.h"

#include "api/dump.h"
#include "api/model_state.h"
#include "api/precision.h"
#include "api/quantize.h"
#include "api/report.h"
#include "api/source.h"
#include "api/stage.h"
#include "api/tuning.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "onnx/import.h"
#include "passes/freeze.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

void check_options(const CompileOptions& options) {
  check_quant_options(options);
  check_threads(options.threads);
  if (options.tune != "off" && options.tune != "fast" && options.tune != "max") {
    fail(ErrorCode::kInvalidArgument, "--tune is {}, but must be off, fast or max",
         quote(options.tune));
  }
}

std::unique_ptr<Backend> backend_to_plan_for(const Target& target, const CompileOptions& options,
                                             const std::string& device,
                                             std::string_view precision) {
  const bool is_absent = target.is_cuda() && options.device.empty() && device == "cpu";
  return is_absent ? backend_for_absent(target, precision) : backend_for(target, device, precision);
}

}  // namespace

std::vector<std::string> supported_operators() { return onnx::operator_names(); }

void save_statistics(const OnnxSource& onnx, const CompileOptions& options) {
  check_options(options);
  if (options.save_stats.empty())
    fail(ErrorCode::kInvalidArgument, "save_stats names no file for the statistics");
  const Target target = target_named(options.target, options.device);
  Pipeline pipeline(read_source(onnx, options).graph, {});
  freeze(pipeline);
  const std::string device = usable_device(target, options.device);
  only_calibrate(pipeline.graph(), *backend_for(target, device, "f32"), options);
}

Compilation compile(const OnnxSource& onnx, const CompileOptions& options) {
  const Stopwatch stopwatch;
  check_options(options);
  const Target target = target_named(options.target, options.device);
  const std::string device = usable_device(target, options.device);
  const std::unique_ptr<Backend> exact = backend_for(target, device, "f32");
  CompileReport report;

  begin_stage(options, "reading");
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
  Bindings example = open_sizes_in(pipeline.graph(), options.example_shapes);
  quantize(pipeline, target, *exact, options, example, report);

  begin_stage(options, "fusing");
  fold_affine(pipeline);
  apply_precision(pipeline, precision);
  const std::unique_ptr<Backend> backend = backend_to_plan_for(target, options, device, precision);
  pack_for(*backend, pipeline);
  copy_borrowed_constants(pipeline, onnx);
  ModelFile file = {pipeline.finish(),    target.name, options.quant, {},
                    source.frozen_inputs, precision};
  Plan plan = lower(file.graph, *backend, observer);
  report_slow_steps(plan, report);

  file.choices = tune_plan(file.graph, plan, example, options, stopwatch.seconds(), report);
  dump.write_tuning(report.tuning);
  Model model = make_model(std::move(file), std::move(plan), example);
  dump.write_kernels(model);
  return {std::move(model), std::move(report)};
}

}  // namespace quench
