#include "api/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "api/model_state.h"

namespace quench {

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
    if (!layer.run_time_reason.empty())
      report.run_time_layers.push_back({label_of(layer.sources), layer.run_time_reason});
  }
  report.quantized_share = quantized_macs > 0 ? quantized_macs / total_macs(layers, sizes) : 0;
  report.weighted_share = quantized_macs > 0 ? quantized_macs / weighted_macs : 0;
}

void report_repairs(const Recipe& recipe, CompileReport& report) {
  for (const auto& [site, chosen] : recipe.encodings) {
    if (!recipe.static_layers(recipe.sites[site]).empty())
      ++report.ranges[std::string(chosen.range)];
  }
  for (size_t i = 0; i < recipe.layers.size(); ++i) {
    if (!recipe.layers[i].is_product_to_quantize()) continue;
    const RoundedLayer& rounded = recipe.rounded[i];
    const bool is_equalized = recipe.layers[i].scaling == Scaling::kStatic &&
                              recipe.encodings.at(recipe.site_of(i)).is_equalized;
    if (!rounded.factors.empty() || !rounded.shifts.empty())
      ++(is_equalized ? report.equalized_products : report.smoothed_products);
    report.corrected_biases += rounded.is_bias_corrected ? 1 : 0;
    report.compensated_products += rounded.is_compensated ? 1 : 0;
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
