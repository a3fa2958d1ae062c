// What the attention kernels share: which queries a tile has, and how their sums reach the output.
#pragma once

#include "epilogue.cuh"

namespace quench::cuda {

using Element = Config::Element;

constexpr int kKeys = Config::kKeys;
constexpr int kValueWidth = round_up(Config::kValueSize, 16);

// One head's queries from `query` on.
struct Queries {
  int batch;
  int head;
  int query;
  // In a ragged batch: the sequence's first token, and how many it has.
  int first = 0;
  int length = 0;

  QUENCH_INLINE int all_queries(const AttentionParameters& parameters) const {
    return Config::kRagged ? length : parameters.queries;
  }
  QUENCH_INLINE int all_keys(const AttentionParameters& parameters) const {
    return Config::kRagged ? length : parameters.keys;
  }
  QUENCH_INLINE int key_head() const { return head / (Config::kHeads / Config::kKeyHeads); }

  // The blocks of keys that the next `count` queries need. At least one, to keep loops simple.
  QUENCH_INLINE int key_blocks(const AttentionParameters& parameters, int count) const {
    if constexpr (Config::kOneBlock) return 1;
    const int keys = all_keys(parameters);
    const int seen = Config::kCausal ? query + count + parameters.causal_offset : keys;
    return ceil_div(max(1, min(seen, keys)), kKeys);
  }
};

// The queries of a head are neighbours, so that its keys are fetched from memory once.
QUENCH_INLINE Queries queries_of(u32 tile, const AttentionParameters& parameters) {
  const u32 per_head = ceil_div(parameters.queries, Config::kQueries);
  const u32 head =
      in_order(parameters.direction, tile / per_head, parameters.batches * Config::kHeads);
  // Under a causal mask the last take longest, and so should start first.
  const u32 within = Config::kCausal ? per_head - 1 - tile % per_head : tile % per_head;
  return {int(head / Config::kHeads), int(head % Config::kHeads), int(within * Config::kQueries)};
}

constexpr int kOutputRun = kValueWidth % 32 == 0 ? 8 : 2;

using HeadEpilogue = Epilogue<Functor, EpilogueShape{
                                           .width = kValueWidth,
                                           .run = kOutputRun,
                                           .columns = Config::kHeads * Config::kValueSize,
                                           .overhangs = kValueWidth != Config::kValueSize,
                                       }>;

QUENCH_INLINE HeadEpilogue epilogue_for(const AttentionParameters& parameters,
                                        HeadEpilogue::Columns& columns, Queries at) {
  const int first = Config::kRagged ? at.first : at.batch * parameters.queries;
  return HeadEpilogue(parameters.functor, columns, first + at.query,
                      first + at.all_queries(parameters), at.head * Config::kValueSize,
                      (at.head + 1) * Config::kValueSize);
}

// Gives each lane runs of kOutputRun columns. Values cannot be reordered on their way in, as a
// product's weights are, so the four lanes of a row transpose their four pairs.
template <int kSums>
QUENCH_INLINE void arrange_runs(float (&sums)[kSums]) {
#pragma unroll
  for (int bit = 1; kOutputRun == 8 && bit <= 2; bit *= 2) {
    const bool upper = (lane_index() & bit) != 0;
#pragma unroll
    for (int i = 0; i < kValueWidth / 2; ++i) {
      if ((i / 4 & bit) != 0) continue;
      float& low = sums[i];
      float& high = sums[i + 4 * bit];
      const float received = __shfl_xor_sync(kAllLanes, upper ? low : high, bit);
      low = upper ? received : low;
      high = upper ? high : received;
    }
  }
}

}  // namespace quench::cuda
