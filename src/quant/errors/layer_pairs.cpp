#include "quant/errors/layer_pairs.h"

#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "ir/bind.h"
#include "quant/matrices.h"

namespace quench {
namespace {

// Enough to tell how large each channel is.
constexpr int64_t kSettlingSamples = 16;
// With fewer rows or columns, a factor for each would fit any weights.
constexpr int64_t kSmallestNamelessSide = 8;

enum class Naming { kSame, kSuffixed, kAny };

std::vector<Source> shared_sources(const Node& node, const Node& reference, Naming naming) {
  if (naming == Naming::kAny) return reference.sources;
  std::vector<Source> shared = reference.sources;
  std::erase_if(shared, [&](const Source& source) {
    return std::ranges::none_of(node.sources, [&](const Source& own) {
      return naming == Naming::kSame ? own.node == source.node
                                     : own.node.starts_with(source.node + "_");
    });
  });
  return shared;
}

// A graph, with the sizes of its inputs in the first batch.
struct SizedGraph {
  const Graph& graph;
  Bindings sizes;

  // None if that depends on the data's values.
  std::optional<int64_t> rows(ValueId value) const {
    const Shape& shape = graph.type(value).shape;
    const Dim count = product(std::span(shape).first(shape.size() - 1));
    std::set<std::string> symbols;
    count.collect_symbols(symbols);
    const auto is_bound = [&](const std::string& symbol) { return sizes.contains(symbol); };
    if (!std::ranges::all_of(symbols, is_bound)) return std::nullopt;
    return count.evaluate(sizes);
  }
  const Dim& columns(ValueId value) const { return graph.type(value).shape.back(); }
};

class Matcher {
 public:
  Matcher(SizedGraph quantized, SizedGraph reference)
      : quantized_(std::move(quantized)),
        reference_(std::move(reference)),
        candidates_(layers_in(reference_.graph)) {}

  std::optional<LayerPair> match(const LayerParts& layer) const {
    for (const Naming naming : {Naming::kSame, Naming::kSuffixed, Naming::kAny}) {
      if (naming == Naming::kAny && !is_known_by_weights(layer)) break;
      for (const LayerParts& other : candidates_) {
        LayerPair pair = {layer, other, shared_sources(*layer.anchor, *other.anchor, naming)};
        if (pair.sources.empty() || !have_same_sizes(layer, other)) continue;
        if (layer.is_table() || match_weights(pair)) return pair;
      }
    }
    return std::nullopt;
  }

 private:
  bool is_known_by_weights(const LayerParts& layer) const {
    const auto is_long = [](const Dim& side) { return side.constant() >= kSmallestNamelessSide; };
    return !layer.is_table() &&
           std::ranges::all_of(quantized_.graph.type(layer.anchor->inputs[1]).shape, is_long);
  }

  bool have_same_sizes(const LayerParts& layer, const LayerParts& other) const {
    const auto same_rows = [&](ValueId own, ValueId others) {
      return quantized_.rows(own) && quantized_.rows(own) == reference_.rows(others);
    };
    if (layer.anchor->op.index() != other.anchor->op.index() || layer.groups() != other.groups() ||
        !same_rows(layer.result, other.result)) {
      return false;
    }
    if (layer.is_table())
      return quantized_.columns(layer.result) == reference_.columns(other.result);
    const ValueId input = layer.anchor->inputs[0];
    const ValueId other_input = other.anchor->inputs[0];
    return same_rows(input, other_input) &&
           quantized_.columns(input) == reference_.columns(other_input);
  }

  // Finds the pair's columns and rescaling.
  bool match_weights(LayerPair& pair) const {
    const Tensor rounded = weights_of(quantized_.graph, pair.quantized);
    const Tensor exact = weights_of(reference_.graph, pair.reference);
    if (rounded.shape()[0] != exact.shape()[0]) return false;
    const Affine own = input_affine(quantized_.graph, pair.quantized);
    const Affine others = input_affine(reference_.graph, pair.reference);
    std::vector<float> shown(own.gains.size());
    std::ranges::transform(own.gains, others.gains, shown.begin(),
                           [](float a, float b) { return b != 0 ? a / b : 1; });
    const int64_t width = rounded.shape()[1];
    for (; pair.first_column + width <= exact.shape()[1]; pair.first_column += width) {
      std::optional<Rescaling> rescaling = fit_rescaling(
          rounded, columns_of(exact, pair.first_column, width), pair.quantized.groups(), shown);
      if (!rescaling) continue;
      pair.rescaling = std::move(*rescaling);
      return true;
    }
    return false;
  }

  SizedGraph quantized_;
  SizedGraph reference_;
  std::vector<LayerParts> candidates_;
};

// Of each channel of `x`, less its offset.
void add_energies(const Tensor& x, std::span<const float> offsets, std::span<const int64_t> rows,
                  std::vector<double>& energies) {
  const Tensor values = cast(x, DType::kF32);
  energies.resize(offsets.size());
  for (const int64_t row : rows) {
    for (size_t j = 0; j < offsets.size(); ++j) {
      const double value = values.elements<float>()[row * offsets.size() + j] - offsets[j];
      if (std::isfinite(value)) energies[j] += value * value;
    }
  }
}

// For each layer, the energies of its input channels over the first samples.
std::vector<std::vector<double>> input_energies(const Graph& graph,
                                                std::span<const LayerParts> layers,
                                                const Graph& batched, const Dataset& data,
                                                const Backend& backend,
                                                const WatchOptions& options) {
  std::vector<ValueId> inputs;
  std::vector<Affine> affines;
  for (const LayerParts& layer : layers) {
    inputs.push_back(layer.anchor->inputs[0]);
    affines.push_back(input_affine(graph, layer));
  }
  std::vector<std::vector<double>> energies(layers.size());
  Watcher watcher(graph, inputs, backend, options.threads);
  data::Batches batches(data, batched);
  for (int64_t samples = 0; samples < kSettlingSamples;) {
    const std::optional<data::Batch> batch = batches.next();
    if (!batch) break;
    samples += batch->samples;
    const Tensor* mask = mask_in(*batch, batched, options.mask);
    const std::span<const Tensor> seen = watcher.run(inputs_for_reference(*batch, batched, graph));
    for (size_t i = 0; i < layers.size(); ++i)
      add_energies(seen[i], affines[i].offsets, real_rows(seen[i], *batch, mask), energies[i]);
  }
  return energies;
}

void settle_pairs(std::span<LayerPair> pairs, const Graph& quantized, const Graph& reference,
                  const Dataset& data, const Backend& backend, const WatchOptions& options) {
  std::vector<LayerPair*> open;
  std::vector<LayerParts> own;
  std::vector<LayerParts> others;
  for (LayerPair& pair : pairs) {
    if (pair.rescaling.is_as_shown) continue;
    open.push_back(&pair);
    own.push_back(pair.quantized);
    others.push_back(pair.reference);
  }
  if (open.empty()) return;
  const auto energies = input_energies(quantized, own, quantized, data, backend, options);
  const auto wanted = input_energies(reference, others, quantized, data, backend, options);
  for (size_t i = 0; i < open.size(); ++i)
    settle(open[i]->rescaling, own[i].groups(), energies[i], wanted[i]);
}

void find_offsets(LayerPair& pair, const Graph& quantized, const Graph& reference) {
  pair.offsets = input_affine(quantized, pair.quantized).offsets;
  const std::vector<float> others = input_affine(reference, pair.reference).offsets;
  for (size_t j = 0; j < others.size(); ++j)
    pair.offsets[j] -= pair.rescaling.inputs[j] * others[j];
}

// Only one of the models may have folded a batch norm into the layer, which moves its result too.
void find_result_offsets(LayerPair& pair, const Graph& quantized, const Graph& reference) {
  std::vector<float>& offsets = pair.result_offsets;
  offsets.resize(pair.rescaling.outputs.size());
  if (pair.rescaling.is_as_shown) return;
  offsets = bias_of(quantized, pair.quantized);
  const Tensor weights = weights_of(quantized, pair.quantized);
  for_each_weight(quantized, *pair.quantized.anchor, [&](int64_t i, int64_t channel, int64_t j) {
    offsets[j] += pair.offsets[channel] * weights.elements<float>()[i];
  });
  const std::vector<float> others = bias_of(reference, pair.reference);
  for (size_t j = 0; j < offsets.size(); ++j)
    offsets[j] -= pair.rescaling.outputs[j] * others[pair.first_column + j];
}

bool sums_bytes(const Graph& graph, const Node& node) {
  if (!is_any<MatMul, Conv>(node.op) || graph.type(node.output).dtype != DType::kI32) return false;
  return size_of(graph.type(node.inputs[1]).dtype) == 1;
}

}  // namespace

LayerPairs pair_layers(const Graph& quantized, const Graph& reference, const Dataset& data,
                       const Backend& backend, const WatchOptions& options) {
  const std::optional<data::Batch> batch = data::Batches(data, quantized).next();
  if (!batch) return {};
  const Matcher matcher(
      {quantized, bind_symbols(quantized, batch->inputs)},
      {reference, bind_symbols(reference, inputs_for_reference(*batch, quantized, reference))});
  LayerPairs result;
  for (const LayerParts& layer : layers_in(quantized)) {
    if (size_of(layer.weight_type) >= sizeof(float)) continue;
    if (std::optional<LayerPair> pair = matcher.match(layer)) {
      result.pairs.push_back(std::move(*pair));
    } else {
      result.unpaired.push_back(layer.anchor);
    }
  }
  settle_pairs(result.pairs, quantized, reference, data, backend, options);
  for (LayerPair& pair : result.pairs) {
    if (pair.quantized.is_table()) continue;
    find_offsets(pair, quantized, reference);
    find_result_offsets(pair, quantized, reference);
  }
  for (const Node& node : quantized.nodes) {
    const auto has_same_name = [&](const Node* other) { return other->sources == node.sources; };
    if (sums_bytes(quantized, node) && std::ranges::none_of(result.unpaired, has_same_name))
      result.unpaired.push_back(&node);
  }
  return result;
}

std::vector<Tensor> inputs_for_reference(const data::Batch& batch, const Graph& graph,
                                         const Graph& reference) {
  Record record;
  for (const Node* input : graph.inputs())
    record.push_back({input->as<Input>()->name, batch.inputs[record.size()]});
  return data::inputs_from(record, reference);
}

}  // namespace quench
