#include "quant/repairs/probe.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/dtype.h"
#include "quant/errors/agreement.h"

namespace quench {
namespace {

std::vector<ValueId> float_outputs(const Graph& graph) {
  std::vector<ValueId> values;
  for (const GraphOutput& output : graph.outputs) {
    if (is_float(graph.type(output.value).dtype)) values.push_back(output.value);
  }
  return values;
}

}  // namespace

OutputProbe::OutputProbe(const Graph& graph, const Dataset& data, const Backend& backend,
                         const WatchOptions& options)
    : backend_(backend), options_(options) {
  Watcher watcher(graph, float_outputs(graph), backend, options.threads);
  data::Batches batches(data, graph);
  while (std::optional<data::Batch> batch = batches.next()) {
    Case& known = cases_.emplace_back(Case{std::move(*batch), {}});
    // A view would keep its whole record in memory.
    for (Tensor& input : known.batch.inputs) input = input.clone();
    for (const Tensor& output : watcher.run(known.batch.inputs))
      known.outputs.push_back(output.clone());
  }
}

double OutputProbe::snr_db(const Graph& candidate) const {
  const std::vector<ValueId> outputs = float_outputs(candidate);
  Watcher watcher(candidate, outputs, backend_, options_.threads);
  std::vector<ErrorEnergy> energies(outputs.size());
  for (const Case& known : cases_) {
    // How many trials there will be is not known, but the caller may want to stop.
    if (options_.progress) options_.progress(0);
    const std::span<const Tensor> results = watcher.run(known.batch.inputs);
    const Tensor* mask = mask_in(known.batch, candidate, options_.mask);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].shape() != known.outputs[i].shape()) continue;
      energies[i].add(results[i], known.outputs[i], real_rows(results[i], known.batch, mask));
    }
  }
  double least = INFINITY;
  for (const ErrorEnergy& energy : energies) least = std::min(least, energy.snr_db());
  return least;
}

std::vector<Culprit> find_culprits(
    size_t layer_count, const std::function<double(std::span<const size_t> layers)>& snr_with_only,
    double least_snr_db) {
  std::vector<size_t> all(layer_count);
  std::iota(all.begin(), all.end(), 0);
  std::vector<Culprit> culprits;
  // By SNR.
  std::multimap<double, std::span<const size_t>> suspects;
  const auto fails = [&](std::span<const size_t> layers) {
    const double snr_db = snr_with_only(layers);
    if (snr_db >= least_snr_db) return false;
    if (layers.size() == 1) {
      culprits.push_back({layers[0], snr_db});
    } else {
      suspects.emplace(snr_db, layers);
    }
    return true;
  };
  if (!all.empty()) fails(all);
  while (!suspects.empty()) {
    const std::span<const size_t> layers = suspects.extract(suspects.begin()).mapped();
    const bool first_fails = fails(layers.first(layers.size() / 2));
    const bool second_fails = fails(layers.subspan(layers.size() / 2));
    if (!first_fails && !second_fails) break;
  }
  std::ranges::stable_sort(culprits, {}, &Culprit::snr_db);
  return culprits;
}

}  // namespace quench
