#include "data/samples.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/arrays.h"
#include "base/hash.h"

namespace quench::data {
namespace {

// Whether the model would otherwise run a whole batch for each sample.
bool should_join(const Graph& graph, std::span<const Record> samples) {
  const std::vector<const Node*> inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i]->as<Input>()->shape;
    if (shape.empty() || shape[0] != inputs[0]->as<Input>()->shape[0] ||
        !provably_at_most(2, shape[0]))
      return false;
    for (const Record& sample : samples) {
      if (sample.size() != inputs.size() || sample[i].tensor.rank() == 0 ||
          sample[i].tensor.dtype() != samples[0][i].tensor.dtype() ||
          sample[i].tensor.shape() != samples[0][i].tensor.shape())
        return false;
    }
  }
  return !samples.empty();
}

Record joined(std::span<const Record> samples) {
  Record all = samples[0];
  for (size_t i = 0; i < all.size(); ++i) {
    std::vector<Tensor> pieces;
    for (const Record& sample : samples) pieces.push_back(sample[i].tensor);
    all[i].tensor = concatenate(pieces, 0);
  }
  return all;
}

}  // namespace

Record sample_in(const Batch& batch, const Graph& graph, int64_t index) {
  Record sample;
  for (const Node* input : graph.inputs()) {
    const size_t i = sample.size();
    sample.push_back({input->as<Input>()->name,
                      batch.is_cut[i] ? batch.inputs[i].rows(index, 1) : batch.inputs[i]});
  }
  return sample;
}

int64_t count_samples(const Dataset& data, const Graph& graph) {
  int64_t samples = 0;
  Batches batches(data, graph);
  while (const std::optional<Batch> batch = batches.next()) samples += batch->samples;
  return samples;
}

std::vector<int64_t> shuffled_numbers(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::sort(
      numbers, {}, [](int64_t number) { return hash_bytes(std::as_bytes(std::span(&number, 1))); });
  return numbers;
}

std::vector<Record> pick_samples(const Dataset& data, const Graph& graph,
                                 std::span<const int64_t> numbers) {
  std::map<int64_t, size_t> wanted;
  for (size_t i = 0; i < numbers.size(); ++i) wanted[numbers[i]] = i;
  std::vector<Record> samples(numbers.size());
  Batches batches(data, graph);
  for (int64_t first = 0; !wanted.empty();) {
    const std::optional<Batch> batch = batches.next();
    if (!batch) fail(ErrorCode::kInvalidInput, "the data changed while it was being read");
    while (!wanted.empty() && wanted.begin()->first < first + batch->samples) {
      const auto entry = wanted.extract(wanted.begin());
      samples[entry.mapped()] = sample_in(*batch, graph, entry.key() - first);
      for (NamedTensor& input : samples[entry.mapped()]) input.tensor = input.tensor.clone();
    }
    first += batch->samples;
  }
  return samples;
}

Dataset dataset_of_samples(const Graph& graph, std::vector<Record> samples) {
  if (should_join(graph, samples)) samples = {joined(samples)};
  return Dataset(std::move(samples));
}

}  // namespace quench::data
