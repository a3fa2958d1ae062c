// A language model as one step of decoding.
#pragma once

#include "ir/decoder_inputs.h"

namespace quench {

// The graph has the model's inputs, but each past has its tokens along axis 0. Its outputs are the
// f32 logits [batch, vocabulary] of the last position, and then a present for each past, like it.
struct DecodeStep {
  Graph graph;
  // Each present is its past with more tokens joined on, so the two can share their memory.
  bool appends = true;
  // Padding on the left changes nothing for the real tokens.
  bool takes_padding = false;
  // The most tokens that its table of positions and the range of its past allow.
  std::optional<int64_t> context = {};
};

struct DecodeOptions {
  // Of the pasts; by default the model's own.
  std::optional<DType> cache = {};
  // For a merged model, whether to take the half that reads the past.
  bool has_past = true;
};

// The first output [batch, tokens, vocabulary], if there is one.
std::optional<size_t> find_logits(const Graph& graph);

// Fails unless the model has logits, and a present for each past.
DecodeStep decode_step(const Graph& whole, const DecoderInputs& inputs,
                       const DecodeOptions& options);

}  // namespace quench
