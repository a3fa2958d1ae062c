#include "data/decoder_data.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/decoder_inputs.h"

namespace quench::data {

const Input* input_without_name(const Graph& graph) {
  const std::vector<const Node*> nodes = graph.inputs();
  if (nodes.size() == 1) return nodes[0]->as<Input>();
  const std::optional<DecoderInputs> decoder = find_decoder_inputs(graph);
  return decoder && !decoder->pasts.empty() ? nodes[decoder->tokens]->as<Input>() : nullptr;
}

Record missing_decoder_inputs(const Graph& graph, const FindShape& find) {
  const std::optional<DecoderInputs> decoder = find_decoder_inputs(graph);
  if (!decoder || decoder->pasts.empty()) return {};
  const std::vector<const Node*> nodes = graph.inputs();
  const auto input = [&](size_t index) -> const Input& { return *nodes[index]->as<Input>(); };
  const Extents* tokens = find(input(decoder->tokens).name);
  if (tokens == nullptr) tokens = find("");
  if (tokens == nullptr || tokens->size() != 2 ||
      std::ranges::any_of(decoder->pasts, [&](size_t index) { return find(input(index).name); }))
    return {};
  Record missing;
  const auto add = [&](std::optional<size_t> index, const Extents& shape, const auto& element) {
    if (!index || find(input(*index).name) != nullptr) return;
    Extents values(element_count(shape));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(i);
    missing.push_back({input(*index).name, integer_tensor_of(input(*index).dtype, shape, values)});
  };
  const auto zero = [](int64_t /*i*/) { return 0; };
  add(decoder->mask, *tokens, [](int64_t /*i*/) { return 1; });
  add(decoder->positions, *tokens, [&](int64_t i) { return i % (*tokens)[1]; });
  if (decoder->uses_cache)
    add(decoder->uses_cache, evaluate(input(*decoder->uses_cache).shape, {}), zero);
  for (const size_t index : decoder->pasts) {
    Extents shape;
    for (const Dim& size : input(index).shape)
      shape.push_back(size.is_constant() ? size.constant() : (*tokens)[0]);
    shape[token_axis(input(index).shape)] = 0;
    add(index, shape, zero);
  }
  return missing;
}

}  // namespace quench::data
