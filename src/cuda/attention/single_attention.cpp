#include "cuda/attention/single_attention.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"

namespace quench::cuda {
namespace {

// Each takes 18 registers.
constexpr int kLargestGroup = 4;
constexpr int kThreads = 256;

SingleAttention candidate_for(const Attention& attention, const Gpu& gpu,
                              const AttentionSizes& sizes, int group) {
  const int team = std::bit_ceil<unsigned>(std::max(attention.key_size, attention.value_size) / 8);
  const int ahead = bytes_of(attention.cached.value_or(attention.element)) == 4 ? 2 : 4;
  const int64_t groups = sizes.batches * attention.heads / group;
  const int64_t most_spans = std::max<int64_t>(1, 2 * gpu.multiprocessors / groups);
  const int span = round_up(ceil_div(sizes.keys, most_spans), ahead * kThreads / team);
  const int64_t blocks = groups * ceil_div(sizes.keys, span);
  const Config config = config_of(attention)
                            .integer("kGroup", group)
                            .integer("kTeam", team)
                            .integer("kAhead", ahead)
                            .integer("kThreads", kThreads);
  const auto prepare = [=](SingleAttentionParameters call) {
    check_call(attention, call.common);
    call.span = span;
    return Launch{.blocks = checked_size(blocks, "tiles"),
                  .threads = kThreads,
                  .parameters = std::make_shared<SingleAttentionParameters>(call)};
  };
  return {{fmt::format("single heads={}", group),
           instantiate_with_epilogue("attention_single", gpu, config, attention.epilogue), prepare},
          blocks > groups ? size_t{16} * blocks * group * attention.value_size : 0};
}

}  // namespace

std::vector<SingleAttention> single_attention_candidates(const Attention& attention, const Gpu& gpu,
                                                         const AttentionSizes& sizes) {
  if (sizes.queries != 1 || attention.causal || attention.ragged) return {};
  std::vector candidates = {candidate_for(attention, gpu, sizes, 1)};
  int group = kLargestGroup;
  while (attention.heads / attention.key_heads % group != 0) --group;
  if (group == 1) return candidates;
  // Reading keys once for several heads pays when there is work for all multiprocessors.
  const bool is_large = sizes.batches * attention.heads * sizes.keys >= 1024 * gpu.multiprocessors;
  candidates.insert(is_large ? candidates.begin() : candidates.end(),
                    candidate_for(attention, gpu, sizes, group));
  return candidates;
}

}  // namespace quench::cuda
