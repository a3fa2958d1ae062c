#include "api/branches.h"

#include "api/quantizer.h"
#include "api/report.h"
#include "ir/symbols.h"
#include "runtime/sample_inputs.h"
#include "search/mixture.h"

namespace quench {
namespace {

std::vector<const Graph*> branches_of(const Graph& graph) {
  std::vector<const Graph*> branches;
  for (const Node& node : graph.nodes) {
    if (node.as<If>() == nullptr) continue;
    for (const Graph* body : bodies_of(node.op)) {
      branches.push_back(body);
      std::ranges::copy(branches_of(*body), std::back_inserter(branches));
    }
  }
  return branches;
}

Quantization without_data(const Quantizer& quantizer, const Scheme& scheme,
                          const std::function<bool(size_t layer)>& is_wanted) {
  if (scheme.scaling != Scaling::kStatic) return quantizer.quantize(scheme, is_wanted);
  Quantization quantization =
      quantizer.quantize(scheme_with(scheme.dtype, Scaling::kRunTime), is_wanted);
  for (Layer& layer : quantization.layers) {
    if (layer.is_product_to_quantize())
      layer.run_time_reason = "calibration does not reach into a branch";
  }
  return quantization;
}

Quantization in_schemes(const Quantizer& quantizer, std::span<const Scheme* const> schemes) {
  std::map<const Scheme*, Quantization> made;
  std::vector<const Quantization*> from(schemes.size());
  for (size_t i = 0; i < schemes.size(); ++i) {
    const Scheme* scheme = schemes[i];
    if (scheme == nullptr || !quantizer.base().layers[i].is_to_be_quantized()) continue;
    if (!made.contains(scheme)) {
      made[scheme] =
          without_data(quantizer, *scheme, [&](size_t layer) { return schemes[layer] == scheme; });
    }
    from[i] = &made[scheme];
  }
  return mix(quantizer.base(), from, "the recipe has it so");
}

}  // namespace

std::vector<Layer> find_layers_in_branches(const Graph& graph) {
  std::vector<Layer> layers;
  for (const Graph* branch : branches_of(graph))
    std::ranges::move(find_layers(*branch), std::back_inserter(layers));
  return layers;
}

QuantizedBranches quantize_branches(const Graph& graph, std::span<const Scheme* const> schemes,
                                    Job& job) {
  CompileOptions options = job.options;
  options.calib.reset();
  options.stats.clear();
  Bindings sizes = typical_sizes(graph, job.example);
  QuantizedBranches quantized;
  bool has_any = false;
  for (const Graph* branch : branches_of(graph)) {
    Quantizer quantizer(*branch, job.target, job.exact, options);
    quantizer.calibrate({}, sizes);
    const size_t count = quantizer.base().layers.size();
    const Quantization& made = quantized[branch] = in_schemes(quantizer, schemes.first(count));
    schemes = schemes.subspan(count);
    report_quantization(made, nullptr, job);
    has_any = has_any || std::ranges::any_of(made.layers, &Layer::is_to_be_quantized);
  }
  if (has_any && has_statistics(job.options)) {
    job.report.warnings.emplace_back(
        "calibration does not reach into the branches of an If, so their layers were quantized "
        "without data; `quench eval` measures the result");
    // It was measured with float branches.
    job.report.calibration_snr_db.reset();
  }
  return quantized;
}

}  // namespace quench
