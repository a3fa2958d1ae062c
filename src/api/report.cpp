#include "api/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "api/model_state.h"
#include "base/text.h"
#include "passes/tokens/ragged.h"
#include "quant/repairs/smoothing.h"

namespace quench {
namespace {

constexpr size_t kMostRangeBins = 96;

void report_range(const ChannelStatistics& seen, LayerInfo& layer) {
  if (seen.rows == 0) return;
  const size_t channels = seen.channels();
  const size_t bins = std::min(channels, kMostRangeBins);
  for (size_t bin = 0; bin < bins; ++bin) {
    const size_t first = bin * channels / bins;
    const size_t count = (bin + 1) * channels / bins - first;
    layer.lows.push_back(std::ranges::min(std::span(seen.low).subspan(first, count)));
    layer.highs.push_back(std::ranges::max(std::span(seen.high).subspan(first, count)));
  }
  layer.outlier_ratio = std::ranges::max(relative_sizes(seen.largest_magnitudes(), 1));
}

void report_repairs(const Quantization& quantization, CompileReport& report) {
  for (const auto& [site, chosen] : quantization.encodings) {
    if (!quantization.static_layers(quantization.sites[site]).empty())
      ++report.ranges[std::string(chosen.range)];
  }
  for (size_t i = 0; i < quantization.layers.size(); ++i) {
    if (!quantization.layers[i].is_product_to_quantize()) continue;
    const RoundedLayer& rounded = quantization.rounded[i];
    const bool is_equalized = quantization.layers[i].scaling == Scaling::kStatic &&
                              quantization.encodings.at(quantization.site_of(i)).is_equalized;
    if (!rounded.factors.empty() || !rounded.shifts.empty())
      ++(is_equalized ? report.equalized_products : report.smoothed_products);
    report.corrected_biases += rounded.is_bias_corrected ? 1 : 0;
    report.compensated_products += rounded.is_compensated ? 1 : 0;
  }
}

}  // namespace

void report_layers(std::span<const Layer> layers, const Bindings& sizes, CompileReport& report) {
  double weighted_macs = 0;
  double quantized_macs = 0;
  for (const Layer& layer : layers) {
    if (layer.kind == Layer::Kind::kProduct) {
      ++report.products;
      weighted_macs += layer.macs_at(sizes);
    }
    if (!layer.float_reason.empty()) {
      report.float_layers.push_back(
          {label_of(layer.sources), layer.float_reason, layer.kind != Layer::Kind::kWeightless});
      continue;
    }
    ++(layer.kind == Layer::Kind::kTable ? report.quantized_tables : report.quantized_products);
    quantized_macs += layer.macs_at(sizes);
    if (layer.group > 0) ++report.products_in_4_bits;
    if (!layer.wide_reason.empty())
      report.wide_layers.push_back({label_of(layer.sources), layer.wide_reason});
    if (!layer.run_time_reason.empty())
      report.run_time_layers.push_back({label_of(layer.sources), layer.run_time_reason});
  }
  report.quantized_share = quantized_macs > 0 ? quantized_macs / total_macs(layers, sizes) : 0;
  report.weighted_share = quantized_macs > 0 ? quantized_macs / weighted_macs : 0;
}

Remark remark_on(const Layer& layer) {
  if (!layer.float_reason.empty())
    return {layer.sources, std::string(kLeftFloat), layer.float_reason};
  const std::string reason = layer.run_time_reason + layer.wide_reason;
  return {layer.sources, std::string(kQuantized),
          std::string(layer.scheme_name()) + (reason.empty() ? "" : ", as " + reason)};
}

void remark_on_refusals(const RewriteLog& verdicts, std::vector<Remark>& remarks) {
  for (const Verdict& verdict : verdicts) {
    if (!verdict.reason.empty())
      remarks.push_back(
          {verdict.sources, fmt::format("{} declined", verdict.rule), verdict.reason});
  }
}

void report_quantization(const Quantization& quantization, const Calibration* calibration,
                         Job& job) {
  CompileReport& report = job.report;
  for (const Layer& layer : quantization.layers) {
    const Source first = layer.sources.empty() ? Source() : layer.sources[0];
    report.layers.push_back({first.node, first.module, std::string(layer.scheme_name()),
                             layer.float_reason.empty() ? layer.run_time_reason + layer.wide_reason
                                                        : layer.float_reason,
                             layer.is_eligible});
  }
  if (calibration == nullptr) return;
  job.mask = calibration->mask;
  report.calibration_samples = calibration->samples;
  report_repairs(quantization, report);
  for (size_t site = 0; site < quantization.sites.size(); ++site) {
    const ChannelStatistics seen = calibration->tensors[site].whole();
    for (const size_t layer : quantization.sites[site].layers)
      report_range(seen, report.layers[layer]);
  }
}

void report_tuning(const TuningResult& tuning, CompileReport& report) {
  for (const TunedSteps& tuned : tuning.table) {
    TuningTable table = {
        describe_step(*tuned.steps[0], tuned.candidates[tuned.winner].name, tuned.sizes),
        static_cast<int>(tuned.steps.size()),
        {}};
    double best = INFINITY;
    for (const CandidateTiming& timing : tuned.candidates)
      best = std::min(best, timing.seconds.value_or(INFINITY));
    for (const CandidateTiming& timing : tuned.candidates) {
      CandidateTime& time = table.candidates.emplace_back(CandidateTime{timing.name});
      if (!timing.seconds) continue;
      time.microseconds = *timing.seconds * 1e6;
      time.share_of_best = best / *timing.seconds;
    }
    table.candidates[tuned.winner].chosen = true;
    report.tuning.push_back(std::move(table));
  }
}

void report_padding(const Graph& graph, Job& job) {
  const RaggedGraph ragged = skip_padding(graph, job.options.ragged);
  if (ragged.padded_products > 0) {
    job.report.warnings.push_back(
        fmt::format("{} of {} products still run on padded positions: what follows {} mixes tokens "
                    "without the mask",
                    ragged.padded_products, ragged.padded_products + ragged.packed_products,
                    label_of(ragged.last_padded)));
  } else if (ragged.packed_products == 0) {
    job.report.warnings.push_back(
        fmt::format("--ragged skips nothing, as no product has a row for each position of {}",
                    quote(job.options.ragged)));
  }
}

void report_slow_steps(const Plan& plan, CompileReport& report) {
  const auto is_slow = [](const Step* step) { return step->candidates[0].name == "reference"; };
  const std::vector<const Step*> steps = all_steps(plan);
  const auto first = std::ranges::find_if(steps, is_slow);
  if (first == steps.end()) return;
  report.warnings.push_back(
      fmt::format("{} of {} steps have no fast kernel for their types, such as {} in {}",
                  std::ranges::count_if(steps, is_slow), steps.size(), label_of((*first)->sources),
                  name_of(precision_of((*first)->definition->program))));
}

std::string to_string(const TuningTable& table) {
  std::string text =
      fmt::format("{} {} of {} x {}: {}\n", table.count, table.count == 1 ? "step" : "steps",
                  table.step.rows, table.step.columns, table.step.ops);
  for (const CandidateTime& candidate : table.candidates) {
    text += fmt::format("  {} {:<40}", candidate.chosen ? '*' : ' ', candidate.name);
    text += candidate.microseconds
                ? fmt::format("{:>10.1f} us {:>5.0f}%\n", *candidate.microseconds,
                              100 * candidate.share_of_best)
                : "    not timed\n";
  }
  return text;
}

}  // namespace quench
