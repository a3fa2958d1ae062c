#include "quench/compile.h"

#include "api/account.h"
#include "api/dump.h"
#include "api/log.h"
#include "api/model_state.h"
#include "api/precision.h"
#include "api/quant_options.h"
#include "api/quantize.h"
#include "api/report.h"
#include "api/source.h"
#include "api/stage.h"
#include "api/tuning.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "onnx/import.h"
#include "passes/freeze.h"
#include "passes/share_constants.h"
#include "quench/sources.h"
#include "runtime/sample_inputs.h"
#include "search/recipe.h"

namespace quench {
namespace {

void check_options(const CompileOptions& options) {
  check_quant_options(options);
  check_threads(options.threads);
  if (options.tune != "off" && options.tune != "fast" && options.tune != "max") {
    fail(ErrorCode::kInvalidArgument, "--tune is {}, but must be off, fast or max",
         quote(options.tune));
  }
  for (const std::filesystem::path& path : {options.save_recipe, options.report}) {
    if (!path.empty()) check_writable(path);
  }
}

using Paths = std::vector<std::filesystem::path>;

Paths files_of(const OnnxSource& onnx) {
  const auto* path = std::get_if<std::filesystem::path>(&onnx);
  return path != nullptr ? files_of_model(*path) : Paths();
}

// Statistics and recipes may be brought up to date in place.
void protect_inputs(Paths inputs, const CompileOptions& options) {
  for (const std::optional<Dataset>& data : {options.calib, options.report_data}) {
    if (data) std::ranges::copy(data->files(), std::back_inserter(inputs));
  }
  for (const auto* output :
       {&options.log, &options.report, &options.save_stats, &options.save_recipe}) {
    refuse_to_replace(inputs, *output);
    if (output != &options.save_stats) refuse_to_replace(options.stats, *output);
    if (output != &options.save_recipe) refuse_to_replace({&options.recipe, 1}, *output);
  }
}

std::unique_ptr<Backend> backend_to_plan_for(const Target& target, const CompileOptions& options,
                                             const std::string& device,
                                             std::string_view precision) {
  const bool is_absent = target.is_cuda() && options.device.empty() && device == "cpu";
  return is_absent ? backend_for_absent(target, precision) : backend_for(target, device, precision);
}

// As the file names what was done.
std::string quant_name(const Job& job) {
  if (job.report.search && !job.report.search->why_float.empty()) return "none";
  return job.options.recipe.empty() ? job.options.quant : "recipe";
}

Compilation run_stages(const OnnxSource& onnx, const Paths& files, const CompileOptions& options,
                       Dump& dump, Log& log) {
  const Stopwatch stopwatch;
  const Target target = target_named(options.target, options.device);
  const std::string device = usable_device(target, options.device);
  const std::unique_ptr<Backend> exact = backend_for(target, device, "f32");
  if (!options.report.empty() && target.is_cuda() && options.device.empty() && device == "cpu")
    fail(ErrorCode::kUnsupported, "--report times the model, and there is no {} to run on here",
         target.name);

  begin_stage(options, "reading");
  onnx::ImportedModel source = read_source(onnx, options);
  CompileReport report = {.source_bytes = source.bytes, .warnings = source.warnings};
  const std::string precision = choose_precision(source.graph, options, report);
  const std::unique_ptr<Backend> backend = backend_to_plan_for(target, options, device, precision);
  Job job = {options, stopwatch, target, *exact, *backend, precision, {}, std::move(report)};
  const PassObserver observer = [&](std::string_view pass, const Graph& graph,
                                    const RewriteLog& verdicts) {
    log.pass(pass, graph, verdicts);
    dump.write_graph(pass, graph);
    remark_on_refusals(verdicts, job.remarks);
  };
  observer("import", source.graph, {});

  begin_stage(options, "freezing");
  Pipeline pipeline(std::move(source.graph), observer);
  freeze(pipeline);
  if (!options.ragged.empty()) report_padding(pipeline.graph(), job);
  job.example = open_sizes_in(pipeline.graph(), options.example_shapes);
  quantize(pipeline, job);

  begin_stage(options, "fusing");
  finish_graph(pipeline, job);
  copy_borrowed_constants(pipeline, onnx);
  share_constants(pipeline);
  // What lowering declines depends on the device, and explain() finds it anew.
  ModelFile file = {
      pipeline.finish(), target.name,   quant_name(job), {}, source.frozen_inputs, precision, {},
      job.remarks,       options.ragged};
  Plan plan = lower(graph_to_run(file, *backend), *backend, observer);
  report_slow_steps(plan, job.report);

  // A CPU's choices are of no use in a file for a GPU.
  if (!target.is_cuda() || plan.accelerator)
    file.choices =
        tune_plan(file.graph, plan, job.example, options, stopwatch.seconds(), job.report);
  Model model = make_model(std::move(file), std::move(plan), job.example, files);
  dump.write_plan(model, job.report.tuning);
  if (!options.save_recipe.empty()) write_text_file(options.save_recipe, print_recipe(job.report));
  if (!options.report.empty()) write_report_of_job(onnx, model, job);
  return {std::move(model), std::move(job.report)};
}

}  // namespace

void finish_graph(Pipeline& pipeline, const Job& job) {
  fold_affine(pipeline);
  // A CPU has time to store a transformer's residual sums in f32. Beside 8 bits, that gains
  // nothing.
  const bool keeps_sums = !job.target.is_cuda() && !wants_quantizing(job.options);
  apply_precision(pipeline, job.precision,
                  keeps_sums ? Narrowing::kAheadOfConvolutions : Narrowing::kAll);
  pack_for(job.backend, pipeline);
}

std::vector<std::string> supported_operators() { return onnx::operator_names(); }

void save_statistics(const OnnxSource& onnx, const CompileOptions& options) {
  check_options(options);
  if (options.save_stats.empty())
    fail(ErrorCode::kInvalidArgument, "save_stats names no file for the statistics");
  protect_inputs(files_of(onnx), options);
  const Target target = target_named(options.target, options.device);
  Pipeline pipeline(read_source(onnx, options).graph, {});
  freeze(pipeline);
  const std::string device = usable_device(target, options.device);
  only_calibrate(pipeline.graph(), target, *backend_for(target, device, "f32"), options);
}

Compilation compile(const OnnxSource& onnx, const CompileOptions& options) {
  check_options(options);
  const Paths files = files_of(onnx);
  protect_inputs(files, options);
  Dump dump(options.dump);
  Log log({options.log, dump.log_path()});
  CompileOptions logged = options;
  if (logged.mask.empty()) logged.mask = options.ragged;
  logged.progress = [&](std::string_view stage, double done) {
    log.stage(stage);
    if (options.progress) options.progress(stage, done);
  };
  try {
    Compilation compilation = run_stages(onnx, files, logged, dump, log);
    log.finish(compilation.report);
    return compilation;
  } catch (const std::exception& error) {
    log.failure(error.what());
    throw;
  }
}

}  // namespace quench
