#include "api/quantizer.h"

#include "api/stage.h"
#include "base/fail.h"
#include "quant/calibration/statistics_file.h"
#include "quant/policy.h"
#include "quant/repairs/compensate.h"
#include "quant/repairs/rescue.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

Bindings sizes_of_a_sample(const Graph& graph, const Calibration& calibration) {
  if (calibration.probes.empty()) return {};
  std::map<std::string, Extents> shapes;
  for (const NamedTensor& input : calibration.probes.begin()->second)
    shapes[input.name] = input.tensor.shape();
  return open_sizes_in(graph, shapes);
}

Calibration gather_statistics(const Graph& graph, const Quantization& quantization,
                              const std::optional<Dataset>& data, const Backend& backend,
                              const CompileOptions& options) {
  const bool has_files = !options.stats.empty() || !options.save_stats.empty();
  const uint64_t fingerprint = has_files ? fingerprint_of(graph, quantization.layers) : 0;
  std::optional<Calibration> all;
  const auto add = [&](Calibration more) {
    if (all) return all->merge(more);
    all = std::move(more);
  };
  for (const std::filesystem::path& path : options.stats)
    add(load_calibration(path, fingerprint, graph, quantization.sites));
  if (data) {
    const WatchOptions watch = {options.threads, options.mask, begin_stage(options, "calibrating")};
    add(with_context([] { return "the calibration data"; },
                     [&] { return calibrate(graph, quantization.sites, *data, backend, watch); }));
  }
  if (!options.save_stats.empty()) save_calibration(options.save_stats, fingerprint, *all);
  return std::move(*all);
}

// GPTQ
void compensate(const Graph& graph, const Calibration& calibration, const Dataset& data,
                const Backend& backend, const CompileOptions& options, Quantization& quantization) {
  std::vector<WeightsToRound> wanted;
  for (size_t i = 0; i < quantization.layers.size(); ++i) {
    const Layer& layer = quantization.layers[i];
    if (!layer.is_product_to_quantize()) continue;
    const LayerWeights weights(graph, layer);
    wanted.push_back(
        {layer.result, layer.format(), row_gains(weights, quantization.rounded[i].factors)});
  }
  const WatchOptions watch = {options.threads, calibration.mask,
                              begin_stage(options, "compensating")};
  const auto better = round_with_compensation(graph, wanted, data, backend, watch);
  for (size_t i = 0; i < quantization.layers.size(); ++i) {
    const auto weights = better.find(quantization.layers[i].result);
    if (weights == better.end()) continue;
    quantization.rounded[i].weights = weights->second;
    quantization.rounded[i].is_compensated = true;
    set_bias(LayerWeights(graph, quantization.layers[i]),
             calibration.tensors[quantization.site_of(i)], quantization.rounded[i]);
  }
}

}  // namespace

Quantizer::Quantizer(const Graph& graph, const Target& target, const Backend& exact,
                     const CompileOptions& options)
    : graph_(graph), target_(target), exact_(exact), options_(options), base_{find_layers(graph)} {
  base_.sites = find_sites(graph, base_.layers);
  keep_float(options.keep_float, base_.layers);
}

void Quantizer::calibrate(const std::optional<Dataset>& data, Bindings& example) {
  data_ = data;
  if (has_statistics(options_)) {
    calibration_ = gather_statistics(graph_, base_, data, exact_, options_);
    example.merge(sizes_of_a_sample(graph_, *calibration_));
  }
  sizes_ = typical_sizes(graph_, example);
}

// Where the weights' rounding is all of the error, the kept samples are worth a pass.
bool Quantizer::compensates_on_probes(const Scheme& scheme) const {
  return options_.effort != "max" && (scheme.scaling == Scaling::kNone || scheme.is_4_bit) &&
         calibration()->probes.size() > kFewestProbes;
}

Quantization Quantizer::quantize(const Scheme& scheme,
                                 const std::function<bool(size_t layer)>& is_wanted) const {
  Quantization quantization = base_;
  for (size_t i = 0; is_wanted && i < base_.layers.size(); ++i) {
    if (base_.layers[i].is_to_be_quantized() && !is_wanted(i))
      quantization.layers[i].float_reason = "it has another scheme";
  }
  apply_policy(graph_,
               {scheme, target_.chain_bounded, calibration_.has_value(), sizes_,
                options_.group.value_or(GroupedMatMul::kBlock), !target_.is_cuda()},
               quantization.layers);
  const auto workers = [&](std::string_view stage) {
    return Workers{options_.threads, begin_stage(options_, stage)};
  };
  if (calibration_) {
    choose_encodings(graph_, *calibration_, range_method_of(options_), workers("choosing scales"),
                     quantization);
  }
  round_layers(graph_, calibration(), workers("rounding"), quantization);
  if (!calibration_) return quantization;
  if (options_.effort == "max") {
    compensate(graph_, *calibration_, data_.value(), exact_, options_, quantization);
  } else if (compensates_on_probes(scheme)) {
    const Dataset others = probe_data(graph_, *calibration_, kFewestProbes, SIZE_MAX);
    compensate(graph_, *calibration_, others, exact_, options_, quantization);
  }
  return quantization;
}

double Quantizer::rescue(const Scheme& scheme, Quantization& quantization) const {
  const Calibration& seen = *calibration();
  // Those that the weights were fitted to would flatter them.
  const size_t count = compensates_on_probes(scheme)
                           ? kFewestProbes
                           : probes_for(total_macs(quantization.layers, sizes_));
  const WatchOptions watch = {options_.threads, seen.mask,
                              begin_stage(options_, "checking layers")};
  // A GPU would spend longer compiling each trial than the CPU does running it.
  const std::unique_ptr<Backend> host = local_backend();
  const OutputProbe probe = with_context(
      [] { return "a calibration sample"; },
      [&] { return OutputProbe(graph_, probe_data(graph_, seen, 0, count), *host, watch); });
  return rescue_layers(graph_, seen, probe, sizes_, quantization);
}

}  // namespace quench
