#include "api/quantize.h"

#include "api/report.h"
#include "api/stage.h"
#include "base/fail.h"
#include "ir/symbols.h"
#include "quant/compensate.h"
#include "quant/equalize.h"
#include "quant/insert.h"
#include "quant/policy.h"
#include "quant/rescue.h"
#include "quant/statistics_file.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

// For weighing layers against each other, which is worth doing even if the model refuses these
// sizes.
Bindings typical_sizes(const Graph& graph, const Bindings& example) {
  Graph unchecked = graph;
  unchecked.checks.clear();
  Bindings sizes = sample_sizes(unchecked, example);
  assume_run_time_sizes(graph, 64, sizes);
  return sizes;
}

Bindings sizes_of_a_sample(const Graph& graph, const Calibration& calibration) {
  if (calibration.probes.empty()) return {};
  std::map<std::string, Extents> shapes;
  for (const NamedTensor& input : calibration.probes.begin()->second)
    shapes[input.name] = input.tensor.shape();
  return open_sizes_in(graph, shapes);
}

void add_nested_layers(const Graph& graph, std::vector<Layer>& layers) {
  for (const Node& node : graph.nodes) {
    for (const Graph* body : bodies_of(node.op)) {
      for (Layer& layer : find_layers(*body)) {
        if (!layer.was_quantized) layer.float_reason = "it is inside a branch or a loop";
        layers.push_back(std::move(layer));
      }
      add_nested_layers(*body, layers);
    }
  }
}

Recipe empty_recipe(const Graph& graph) {
  Recipe recipe = {find_layers(graph)};
  recipe.sites = find_sites(graph, recipe.layers);
  return recipe;
}

Calibration gather_statistics(const Graph& graph, const Recipe& recipe, const Backend& backend,
                              const CompileOptions& options) {
  const bool has_files = !options.stats.empty() || !options.save_stats.empty();
  const uint64_t fingerprint = has_files ? fingerprint_of(graph, recipe.layers) : 0;
  std::optional<Calibration> all;
  const auto add = [&](Calibration more) {
    if (all) return all->merge(more);
    all = std::move(more);
  };
  for (const std::filesystem::path& path : options.stats)
    add(load_calibration(path, fingerprint, graph, recipe.sites));
  if (options.calib) {
    const WatchOptions watch = {options.threads, options.mask, begin_stage(options, "calibrating")};
    add(with_context(
        [] { return "the calibration data"; },
        [&] { return calibrate(graph, recipe.sites, *options.calib, backend, watch); }));
  }
  if (!options.save_stats.empty()) save_calibration(options.save_stats, fingerprint, *all);
  return std::move(*all);
}

// GPTQ
void compensate(const Graph& graph, const Calibration& calibration, const Dataset& data,
                const Backend& backend, const CompileOptions& options, Recipe& recipe) {
  std::vector<WeightsToRound> wanted;
  for (size_t i = 0; i < recipe.layers.size(); ++i) {
    const Layer& layer = recipe.layers[i];
    if (!layer.is_product_to_quantize()) continue;
    const LayerWeights weights(graph, layer);
    wanted.push_back({layer.result, layer.format(), row_gains(weights, recipe.rounded[i].factors)});
  }
  const WatchOptions watch = {options.threads, calibration.mask,
                              begin_stage(options, "compensating")};
  const auto better = round_with_compensation(graph, wanted, data, backend, watch);
  for (size_t i = 0; i < recipe.layers.size(); ++i) {
    const auto weights = better.find(recipe.layers[i].result);
    if (weights == better.end()) continue;
    recipe.rounded[i].weights = weights->second;
    recipe.rounded[i].is_compensated = true;
    set_bias(LayerWeights(graph, recipe.layers[i]), calibration.tensors[recipe.site_of(i)],
             recipe.rounded[i]);
  }
}

void calibrate_recipe(const Graph& graph, const Calibration& calibration, const Bindings& sizes,
                      const Backend& backend, const CompileOptions& options, Recipe& recipe,
                      CompileReport& report) {
  report.calibration_samples = calibration.samples;
  choose_encodings(graph, calibration, range_method_of(options),
                   {options.threads, begin_stage(options, "choosing scales")}, recipe);
  round_layers(graph, &calibration, {options.threads, begin_stage(options, "rounding")}, recipe);
  size_t checked = probes_for(total_macs(recipe.layers, sizes));
  if (options.effort == "max") {
    compensate(graph, calibration, *options.calib, backend, options, recipe);
  } else if (scheme_of(options)->scaling == Scaling::kNone &&
             calibration.probes.size() > kFewestProbes) {
    // Here the weights' rounding is all of the error, so the kept samples are worth a pass. Those
    // that it is fitted to would flatter it.
    checked = kFewestProbes;
    const Dataset others = probe_data(graph, calibration, checked, Calibration::kMostProbes);
    compensate(graph, calibration, others, backend, options, recipe);
  }
  const WatchOptions watch = {options.threads, calibration.mask,
                              begin_stage(options, "checking layers")};
  // A GPU would spend longer compiling each trial than the CPU does running it.
  const std::unique_ptr<Backend> host = local_backend();
  const OutputProbe probe = with_context(
      [] { return "a calibration sample"; },
      [&] { return OutputProbe(graph, probe_data(graph, calibration, 0, checked), *host, watch); });
  report.calibration_snr_db = rescue_layers(graph, calibration, probe, sizes, recipe);
  report_repairs(recipe, report);
}

void report_all_layers(const Graph& graph, std::vector<Layer> layers, const Bindings& sizes,
                       CompileReport& report) {
  add_nested_layers(graph, layers);
  report_layers(layers, sizes, report);
}

void report_model_as_it_came(const Graph& graph, const Bindings& example, CompileReport& report) {
  std::vector<Layer> layers = find_layers(graph);
  if (std::ranges::none_of(layers, &Layer::was_quantized)) return;
  std::erase_if(layers, [](const Layer& layer) { return layer.kind == Layer::Kind::kTable; });
  for (Layer& layer : layers) {
    if (layer.is_to_be_quantized()) layer.float_reason = "it is float in the source";
  }
  report_all_layers(graph, layers, typical_sizes(graph, example), report);
}

void warn_of_slow_scheme(const Scheme& scheme, const Target& target, CompileReport& report) {
  if (scheme.dtype != DType::kE4M3 || target.is_cuda()) return;
  report.warnings.push_back(fmt::format(
      "{} has no fast instruction for {}: the file is smaller and shows the scheme's accuracy, but "
      "runs no faster than float; int8 is the fast scheme here",
      target.name, scheme.name));
}

}  // namespace

void only_calibrate(const Graph& graph, const Backend& backend, const CompileOptions& options) {
  gather_statistics(graph, empty_recipe(graph), backend, options);
}

void quantize(Pipeline& pipeline, const Target& target, const Backend& backend,
              const CompileOptions& options, Bindings& example, CompileReport& report) {
  const Graph& graph = pipeline.graph();
  const std::optional<Scheme> scheme = scheme_of(options);
  if (!scheme) return report_model_as_it_came(graph, example, report);
  warn_of_slow_scheme(*scheme, target, report);

  // With data, equalizing competes with smoothing at each tensor.
  if (scheme->dtype == DType::kI8 && !has_statistics(options)) pipeline.run("equalize", equalize);
  Recipe recipe = empty_recipe(graph);
  keep_float(options.keep_float, recipe.layers);
  std::optional<Calibration> calibration;
  if (has_statistics(options)) {
    calibration = gather_statistics(graph, recipe, backend, options);
    example.merge(sizes_of_a_sample(graph, *calibration));
  }
  const Bindings sizes = typical_sizes(graph, example);
  apply_policy(graph, {*scheme, target.chain_bounded, has_statistics(options), sizes},
               recipe.layers);
  if (calibration) calibrate_recipe(graph, *calibration, sizes, backend, options, recipe, report);
  calibration.reset();

  const Workers workers = {options.threads, begin_stage(options, "quantizing")};
  if (!has_statistics(options)) round_layers(graph, nullptr, workers, recipe);
  report_all_layers(graph, recipe.layers, sizes, report);
  pipeline.run("quantize", [&](const Graph& frozen) {
    return &frozen == &graph ? insert_quantization(frozen, recipe) : frozen;
  });
}

}  // namespace quench
