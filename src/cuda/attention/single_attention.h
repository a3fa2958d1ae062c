// Attention with one query for each sequence.
#pragma once

#include "cuda/attention/attention.h"

namespace quench::cuda {

// Its calls need room for `partials`, and zeros for `counters`; it sets `span` itself.
struct SingleAttention {
  Candidate<SingleAttentionParameters> candidate;
  size_t partial_bytes = 0;
};

// For calls of exactly these sizes, the default first.
std::vector<SingleAttention> single_attention_candidates(const Attention& attention, const Gpu& gpu,
                                                         const AttentionSizes& sizes);

}  // namespace quench::cuda
