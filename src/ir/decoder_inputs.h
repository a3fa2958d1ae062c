// The inputs of a language model, by the names that exporters give them.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace quench {

// Each is an index among the inputs.
struct DecoderInputs {
  // Integers [batch, tokens].
  size_t tokens = 0;
  // [batch, past + tokens]
  std::optional<size_t> mask;
  // [batch, tokens]
  std::optional<size_t> positions;
  // Chooses between the two halves of a merged model.
  std::optional<size_t> uses_cache;
  // Keys and values, [.., past, width]. There may be none.
  std::vector<size_t> pasts;
};

// None if there are other inputs, or no tokens.
std::optional<DecoderInputs> find_decoder_inputs(std::span<const Input> inputs);
std::optional<DecoderInputs> find_decoder_inputs(const Graph& graph);

// The axis of a past that counts tokens, and the one that counts sequences.
inline int token_axis(const Shape& past) { return static_cast<int>(past.size()) - 2; }
inline int batch_axis(const Shape& past) { return past.size() == 5 ? 1 : 0; }

}  // namespace quench
