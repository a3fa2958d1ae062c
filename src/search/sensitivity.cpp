#include "search/sensitivity.h"

#include <cmath>

#include "lower/lower.h"
#include "quant/insert.h"
#include "search/timing.h"

namespace quench {
namespace {

// For all trials together: about a minute on two cores. It is no time, so that every budget and
// every run gets the same ranking.
constexpr double kMostMacs = 4e12;
// The energy of so many errors is known to a tenth, were they independent.
constexpr double kEnoughValues = 4096;
constexpr double kFewestSamples = 2;
constexpr double kMostSamples = 32;
// For an output that is wrecked.
constexpr double kMostNoise = 1e3;

size_t samples_for(const Sample& sample, double macs_of_all_trials) {
  double values = 1;
  for (const NamedTensor& output : sample.reference)
    values = std::max(values, static_cast<double>(output.tensor.size()));
  const double useful = std::clamp(kEnoughValues / values, 4 * kFewestSamples, kMostSamples);
  return static_cast<size_t>(std::clamp(kMostMacs / macs_of_all_trials, kFewestSamples, useful));
}

}  // namespace

Sensitivity::Sensitivity(const Graph& graph, const Menu& menu, const Judge& judge,
                         const Backend& backend, int threads)
    : graph_(graph), menu_(menu), judge_(judge), backend_(backend), threads_(threads) {
  for (const Layer& layer : menu.base.layers) {
    if (layer.kind != Layer::Kind::kProduct || !layer.is_eligible) continue;
    const ValueId value = graph.producer(layer.result).inputs[1];
    auto& weights = std::get<Const>(graph_.nodes[graph.values[value].node].op);
    if (!weights.layout.empty()) continue;
    const Extents shape = weights.stored.shape();
    const Layout layout = backend.weight_layout(weights.stored.dtype(), shape);
    if (!layout.empty()) weights = {pack(weights.stored, layout), layout, shape};
  }
}

double Sensitivity::noise_of(size_t unit, size_t form, std::span<const Sample> samples) const {
  Contender alone(
      lower(insert_quantization(graph_, menu_.schemes[form - 1], menu_.units[unit]), backend_),
      threads_);
  const double snr_db = snr_of(judge_.score(alone.runner, samples));
  return std::fmin(std::pow(10, -snr_db / 10), kMostNoise);
}

std::set<std::pair<size_t, size_t>> Sensitivity::measure(
    std::span<const Sample> samples, double macs, const std::function<bool(double done)>& goes_on,
    std::span<Forms> units) const {
  std::vector<std::pair<size_t, size_t>> trials;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    for (size_t form = 1; form < units[unit].size(); ++form) {
      if (std::isfinite(units[unit][form].seconds)) trials.emplace_back(unit, form);
    }
  }
  std::ranges::stable_sort(trials, {}, [&](const auto& trial) {
    return units[trial.first][trial.second].seconds - units[trial.first][0].seconds;
  });
  const auto count = static_cast<double>(trials.size());
  samples =
      samples.first(std::min(samples.size(), samples_for(samples[0], std::max(macs * count, 1.0))));

  // While it lives, the trials share the weights that its kernels derive.
  Contender in_float(lower(graph_, backend_), threads_);
  judge_.score(in_float.runner, samples.first(1));
  std::set<std::pair<size_t, size_t>> measured;
  double sum = 0;
  bool has_time = true;
  for (const auto& [unit, form] : trials) {
    const auto done = static_cast<double>(measured.size());
    has_time = has_time && goes_on(done / count);
    if (has_time) {
      sum += units[unit][form].noise = noise_of(unit, form, samples);
      measured.emplace(unit, form);
    } else {
      units[unit][form].noise = sum > 0 ? sum / done : 1;
    }
  }
  return measured;
}

}  // namespace quench
