// Where the error comes from, and what was spared.
#include <fmt/core.h>

#include <algorithm>

#include "report/chart.h"
#include "report/page.h"

namespace quench::report {
namespace {

constexpr size_t kShownLayers = 10;
constexpr size_t kShownRanges = 8;

std::string title_of(const LayerAgreement& layer) {
  return layer.modules.empty() ? layer.sources[0] : layer.modules[0];
}

std::span<const LayerAgreement> measured_layers(const Account& account) {
  if (!account.comparison) return {};
  return account.comparison->evaluation.layers;
}

// A node's name also stands for the step that quantizes its input, which comes first.
std::map<std::string, size_t> last_steps(const Profile& profile) {
  std::map<std::string, size_t> steps;
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    for (const std::string& source : profile.steps[i].step.sources) {
      if (profile.steps[i].macs > 0 || !steps.contains(source)) steps[source] = i;
    }
  }
  return steps;
}

Html range_card(const LayerInfo& layer, const LayerAgreement& measured) {
  return element("figure",
                 range_strip(layer.lows, layer.highs) +
                     element("figcaption",
                             name(title_of(measured)) +
                                 element("span", fmt::format("{:.3g} to {:.3g}, outliers {:.1f}×",
                                                             std::ranges::min(layer.lows),
                                                             std::ranges::max(layer.highs),
                                                             layer.outlier_ratio)) +
                                 element("span", layer.scheme + ", " +
                                                     snr_text(measured.alone_snr_db.value_or(
                                                         measured.accumulated_snr_db)))));
}

}  // namespace

Html layer_errors(const Account& account) {
  if (measured_layers(account).empty()) return {};
  std::map<std::string, size_t> steps = last_steps(account.profile);
  Series alone = {"alone", Mark::kDots, 0};
  Series accumulated = {"with all errors before it", Mark::kLine, 1};
  std::vector<Row> rows;
  for (const LayerAgreement& layer : measured_layers(account)) {
    const size_t step = steps[layer.sources[0]];
    const auto x = static_cast<double>(step);
    if (layer.alone_snr_db) alone.points.push_back({x, *layer.alone_snr_db, title_of(layer)});
    accumulated.points.push_back({x, layer.accumulated_snr_db});
    rows.push_back({std::to_string(step), name(title_of(layer)),
                    std::string(name_of(layer.weights)),
                    layer.alone_snr_db ? snr_text(*layer.alone_snr_db) : "",
                    snr_text(layer.accumulated_snr_db)});
  }
  std::ranges::stable_sort(accumulated.points, {}, &Point::x);
  constexpr Column kColumns[] = {
      {"Step", true}, {"Layer"}, {"Weights"}, {"Alone", true}, {"Accumulated", true}};
  return element(
             "p class=dim",
             "The SNR of each quantized layer's result, on a few samples. Alone, it is given the "
             "float model's input.") +
         chart({"Step"}, {"SNR, dB"}, {accumulated, alone}, 240) +
         table(kColumns, rows, kShownLayers);
}

Html worst_ranges(const Account& account) {
  if (!account.compiled) return {};
  std::map<std::string, const LayerInfo*> calibrated;
  for (const LayerInfo& layer : account.compiled->layers) {
    if (!layer.lows.empty()) calibrated[layer.name] = &layer;
  }
  Html cards;
  size_t count = 0;
  for (const LayerAgreement& measured : measured_layers(account)) {
    const auto source = std::ranges::find_if(
        measured.sources, [&](const std::string& node) { return calibrated.contains(node); });
    if (source != measured.sources.end() && count++ < kShownRanges)
      cards += range_card(*calibrated[*source], measured);
  }
  if (count == 0) return {};
  return element(
             "p class=dim",
             "The inputs of the layers with the most error, channel by channel, as calibration saw "
             "them before any smoothing. Outliers compares the largest channel with the median.") +
         element("div class=cards", cards);
}

Html float_layers(const Account& account) {
  std::map<std::string, std::vector<Row>> by_reason;
  for (const SparedLayer& layer : account.float_layers)
    by_reason[layer.reason].push_back({name(layer.name)});
  constexpr Column kColumns[] = {{"Layer"}};
  Html html;
  for (const auto& [reason, rows] : by_reason) {
    html +=
        folded(fmt::format("{} {}: {}", rows.size(), rows.size() == 1 ? "layer" : "layers", reason),
               table(kColumns, rows), rows.size() <= 3);
  }
  if (account.scheme == "float" && by_reason.empty()) return {};
  return element("p class=dim", "Norms, softmax and masks are float in every scheme.") + html;
}

}  // namespace quench::report
