#include "quant/calibration/calibrate.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/samples.h"
#include "quant/calibration/padding.h"
#include "quant/parallel.h"

namespace quench {
namespace {

bool has_finite_value(const Tensor& input) {
  return input.size() == 0 ||
         std::ranges::any_of(to_doubles(input), [](double value) { return std::isfinite(value); });
}

size_t most_probes(const Record& sample) {
  const bool is_tokens = std::ranges::all_of(sample, [](const NamedTensor& input) {
    return !is_float(input.tensor.dtype()) && input.tensor.rank() <= 2;
  });
  return is_tokens ? Calibration::kMostProbesOfTokens : Calibration::kMostProbes;
}

// Keeps the batch's samples as probes if their hashes are low, and gives the half that each belongs
// to. Those that only fill the batch belong to none.
std::vector<RowUse> take_samples(const Graph& graph, const data::Batch& batch,
                                 Calibration& calibration) {
  std::vector<RowUse> halves(batch.rows, RowUse::kSkip);
  for (int64_t i = 0; i < batch.samples; ++i) {
    Record sample = data::sample_in(batch, graph, i);
    uint64_t hash = 0;
    for (const auto& [name, part] : sample)
      hash = hash_bytes({part.data(), part.byte_size()}, hash);
    halves[i] = hash % 2 == 0 ? RowUse::kFirstHalf : RowUse::kSecondHalf;
    auto& probes = calibration.probes;
    const size_t most = most_probes(sample);
    if (probes.size() == most && hash >= probes.rbegin()->first) continue;
    for (NamedTensor& input : sample) input.tensor = input.tensor.clone();
    probes.try_emplace(hash, std::move(sample));
    keep_lowest(probes, most);
  }
  calibration.samples += batch.samples;
  return halves;
}

std::vector<RowUse> uses_of_rows(const Tensor& tensor, std::span<const RowUse> halves) {
  const int64_t rows = tensor.size() / tensor.shape().back();
  std::vector<RowUse> uses(rows);
  for (int64_t row = 0; row < rows; ++row)
    uses[row] = halves[sample_of_row(tensor.shape(), rows, std::ssize(halves), row)];
  return uses;
}

void check_data(const Graph& graph, int64_t samples, const std::vector<bool>& was_finite) {
  if (samples == 0) fail(ErrorCode::kInvalidInput, "it has no samples");
  for (size_t i = 0; i < was_finite.size(); ++i) {
    if (was_finite[i]) continue;
    fail(ErrorCode::kInvalidInput, "input {} has no finite value",
         quote(graph.inputs()[i]->as<Input>()->name));
  }
}

}  // namespace

Calibration::Calibration(const Graph& graph, std::span<const Site> sites) {
  for (const Site& site : sites)
    tensors.emplace_back(graph.type(site.value).shape.back().constant());
}

void Calibration::merge(const Calibration& other) {
  samples += other.samples;
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].merge(other.tensors[i]);
  probes.insert(other.probes.begin(), other.probes.end());
  if (!probes.empty()) keep_lowest(probes, most_probes(probes.begin()->second));
  mask = std::max(mask, other.mask);
}

Dataset probe_data(const Graph& graph, const Calibration& calibration, size_t first, size_t end) {
  std::vector<Record> samples;
  size_t index = 0;
  for (const auto& [hash, sample] : calibration.probes) {
    if (index >= first && index < end) samples.push_back(sample);
    ++index;
  }
  return data::dataset_of_samples(graph, std::move(samples));
}

Calibration calibrate(const Graph& graph, std::span<const Site> sites, const Dataset& data,
                      const Backend& backend, const WatchOptions& options) {
  std::vector<ValueId> tensors;
  for (const Site& site : sites) tensors.push_back(site.value);
  Padding padding(graph, options.mask, tensors);
  std::vector<ValueId> watched = tensors;
  watched.insert(watched.end(), padding.masks().begin(), padding.masks().end());
  Watcher watcher(graph, watched, backend, options.threads);
  ThreadPool pool(options.threads);

  Calibration calibration(graph, sites);
  std::vector<bool> was_finite(graph.inputs().size());
  data::Batches batches(data, graph);
  // However a model rearranges the positions of one sample, they keep their order.
  if (padding.has_position_masks()) batches.make_smallest();
  while (const std::optional<data::Batch> batch = batches.next()) {
    const std::span<const Tensor> results = watcher.run(batch->inputs);
    padding.read(batch->inputs, results.subspan(tensors.size()));
    const std::vector<RowUse> halves = take_samples(graph, *batch, calibration);
    for_each_index(pool, tensors.size(), [&](size_t i) {
      std::vector<RowUse> uses = uses_of_rows(results[i], halves);
      padding.skip_rows(tensors[i], results[i].shape(), uses);
      calibration.tensors[i].add(results[i].elements<float>(), uses);
    });
    for (size_t i = 0; i < was_finite.size(); ++i)
      was_finite[i] = was_finite[i] || has_finite_value(batch->inputs[i]);
    if (options.progress) options.progress(batch->done);
  }
  check_data(graph, calibration.samples, was_finite);
  calibration.mask = padding.input_name();
  return calibration;
}

}  // namespace quench
