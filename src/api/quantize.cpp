#include "api/quantize.h"

#include "api/auto_quantize.h"
#include "api/branches.h"
#include "api/quantizer.h"
#include "api/report.h"
#include "api/stage.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "data/samples.h"
#include "ir/symbols.h"
#include "quant/insert.h"
#include "quant/repairs/equalize.h"
#include "runtime/sample_inputs.h"
#include "search/mixture.h"
#include "search/recipe.h"

namespace quench {
namespace {

void add_nested_layers(const Graph& graph, const QuantizedBranches& branches,
                       std::vector<Layer>& layers) {
  for (const Node& node : graph.nodes) {
    for (const Graph* body : bodies_of(node.op)) {
      const bool is_quantized = branches.contains(body);
      for (Layer layer : is_quantized ? branches.at(body).layers : find_layers(*body)) {
        if (!is_quantized && !layer.was_quantized)
          layer.float_reason = "it is inside a branch or a loop";
        layers.push_back(std::move(layer));
      }
      add_nested_layers(*body, branches, layers);
    }
  }
}

void report_all_layers(const Graph& graph, std::vector<Layer> layers, const Bindings& sizes,
                       Job& job, const QuantizedBranches& branches = {}) {
  add_nested_layers(graph, branches, layers);
  report_layers(layers, sizes, job.report);
  for (const Layer& layer : layers) job.remarks.push_back(remark_on(layer));
}

void report_model_as_it_came(const Graph& graph, Job& job) {
  std::vector<Layer> layers = find_layers(graph);
  if (std::ranges::none_of(layers, &Layer::was_quantized) &&
      std::ranges::none_of(find_layers_in_branches(graph), &Layer::was_quantized))
    return;
  std::erase_if(layers, [](const Layer& layer) { return layer.kind == Layer::Kind::kTable; });
  for (Layer& layer : layers) {
    if (layer.is_to_be_quantized()) layer.float_reason = "it is float in the source";
  }
  report_all_layers(graph, layers, typical_sizes(graph, job.example), job);
}

void warn_of_slow_scheme(const Scheme& scheme, const Target& target, CompileReport& report) {
  if (scheme.dtype != DType::kE4M3 || target.is_cuda()) return;
  report.warnings.push_back(fmt::format(
      "{} has no fast instruction for {}: it saves space and shows the scheme's accuracy, but "
      "runs no faster than float; int8 is the fast scheme here",
      target.name, scheme.name));
}

Quantization in_one_scheme(const Scheme& scheme, Quantizer& quantizer, Job& job) {
  warn_of_slow_scheme(scheme, job.target, job.report);
  quantizer.calibrate(job.options.calib, job.example);
  Quantization quantization = quantizer.quantize(scheme);
  if (quantizer.calibration() != nullptr)
    job.report.calibration_snr_db = quantizer.rescue(scheme, quantization);
  return quantization;
}

template <class Action>
auto about_recipe(const CompileOptions& options, const Action& action) {
  return with_context([&] { return "the recipe " + quote(options.recipe.string()); }, action);
}

// Those that a search calibrated on, if the data is the same.
std::optional<Dataset> calibration_data(const Graph& graph, const Recipe& recipe,
                                        const std::optional<Dataset>& data) {
  if (!data || !recipe.calibration_samples) return data;
  return with_context(
      [] { return "the calibration data"; },
      [&] {
        std::vector<int64_t> numbers = data::shuffled_numbers(data::count_samples(*data, graph));
        numbers.resize(std::min(std::ssize(numbers), *recipe.calibration_samples));
        return data::dataset_of_samples(graph, data::pick_samples(*data, graph, numbers));
      });
}

// Layers that read one tensor must get their static scales from one scheme, also those that the
// policy would give them.
const Scheme* as_applied(const Scheme* scheme, const Layer& layer, bool has_statistics) {
  if (scheme == nullptr || !layer.is_to_be_quantized()) return nullptr;
  if (layer.kind == Layer::Kind::kTable) return kSchemes;
  if (scheme->scaling == Scaling::kStatic && !has_statistics) {
    fail(ErrorCode::kInvalidArgument,
         "{} is to be {}, which needs calibration data\nadd --calib DATA, or --stats FILE from an "
         "earlier run",
         label_of(layer.sources), scheme->name);
  }
  if (scheme->scaling != Scaling::kRunTime || !layer.is_convolutional || !has_statistics)
    return scheme;
  return &scheme_with(scheme->dtype, Scaling::kStatic);
}

Quantization by_recipe(const Graph& graph, const Recipe& recipe, std::vector<const Scheme*> schemes,
                       Quantizer& quantizer, Job& job) {
  const std::vector<Layer>& layers = quantizer.base().layers;
  about_recipe(job.options, [&] {
    for (size_t i = 0; i < layers.size(); ++i)
      schemes[i] = as_applied(schemes[i], layers[i], has_statistics(job.options));
  });
  if (recipe.lines.empty())
    job.report.warnings.emplace_back("the recipe names no layer, so all stay float");
  quantizer.calibrate(calibration_data(graph, recipe, job.options.calib), job.example);
  std::map<const Scheme*, Quantization> made;
  std::vector<const Quantization*> from(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    const Scheme* scheme = schemes[i];
    if (scheme == nullptr) continue;
    if (!made.contains(scheme)) {
      warn_of_slow_scheme(*scheme, job.target, job.report);
      made[scheme] =
          quantizer.quantize(*scheme, [&](size_t layer) { return schemes[layer] == scheme; });
    }
    from[i] = &made[scheme];
  }
  return about_recipe(job.options,
                      [&] { return mix(quantizer.base(), from, "the recipe has it so"); });
}

}  // namespace

void only_calibrate(const Graph& graph, const Target& target, const Backend& exact,
                    const CompileOptions& options) {
  Bindings example;
  Quantizer(graph, target, exact, options).calibrate(options.calib, example);
}

void quantize(Pipeline& pipeline, Job& job) {
  const Graph& graph = pipeline.graph();
  const CompileOptions& options = job.options;
  if (!wants_quantizing(options)) return report_model_as_it_came(graph, job);
  const std::optional<Scheme> scheme = scheme_of(options);
  std::optional<Recipe> recipe;
  if (!options.recipe.empty()) {
    const SharedBytes file = map_file(options.recipe);
    recipe = about_recipe(options, [&] { return parse_recipe(file.text()); });
  }
  // With data, equalizing competes with smoothing at each tensor.
  const bool is_int8 = recipe ? recipe->has(DType::kI8) : scheme && scheme->dtype == DType::kI8;
  if (is_int8 && !(scheme && scheme->is_4_bit) && !has_statistics(options))
    pipeline.run("equalize", equalize);

  std::vector<Layer> layers = find_layers(graph);
  const size_t outer_layers = layers.size();
  std::ranges::move(find_layers_in_branches(graph), std::back_inserter(layers));
  check_keep_float(options.keep_float, layers);

  Quantization quantization;
  QuantizedBranches branches;
  if (options.quant == "auto") {
    quantization = search_schemes(graph, job);
  } else {
    const std::vector<const Scheme*> schemes =
        recipe ? about_recipe(options, [&] { return schemes_for(*recipe, layers); })
               : std::vector(layers.size(), &scheme.value());
    Quantizer quantizer(graph, job.target, job.exact, options);
    quantization = recipe ? by_recipe(graph, *recipe, schemes, quantizer, job)
                          : in_one_scheme(scheme.value(), quantizer, job);
    report_quantization(quantization, quantizer.calibration(), job);
    branches = quantize_branches(graph, std::span(schemes).subspan(outer_layers), job);
  }
  begin_stage(options, "quantizing");
  report_all_layers(graph, quantization.layers, typical_sizes(graph, job.example), job, branches);
  pipeline.run("quantize", [&](const Graph& frozen) {
    if (branches.contains(&frozen)) return insert_quantization(frozen, branches.at(&frozen));
    return &frozen == &graph ? insert_quantization(frozen, quantization) : frozen;
  });
}

}  // namespace quench
