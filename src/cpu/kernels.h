// The candidates for each kind of step. Each gives none for a step that it cannot run.
#pragma once

#include "cpu/isa.h"
#include "plan/backend.h"

namespace quench::cpu {

class WinogradWeights;

using SharedStep = std::shared_ptr<const StepDefinition>;

std::vector<Candidate> pointwise_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> product_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> grouped_product_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> plain_product_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> convolution_candidates(const SharedStep& step, Isa isa,
                                              const std::shared_ptr<WinogradWeights>& derived);
// Products, and all but depthwise convolutions, of u8 by constant i8.
std::vector<Candidate> byte_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> byte_channelwise_candidates(const SharedStep& step, const Sliding& sliding,
                                                   Isa isa);
// Pools and depthwise convolutions.
std::vector<Candidate> channelwise_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> resample_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> attention_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> ragged_attention_candidates(const SharedStep& step, Isa isa);
std::vector<Candidate> host_candidates(const SharedStep& step);

// Runs any step in the reference evaluator, which is slow and allocates.
Candidate reference_candidate(const SharedStep& step);

// Part `index` of `count` that are as even as can be: its first item and its length.
inline std::pair<int64_t, int64_t> even_part(int64_t items, int64_t count, int64_t index) {
  const int64_t least = items / count;
  const int64_t longer = items % count;
  return {index * least + std::min(index, longer), least + (index < longer ? 1 : 0)};
}

}  // namespace quench::cpu
