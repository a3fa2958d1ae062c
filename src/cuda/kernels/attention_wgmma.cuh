// Attention on Hopper. Blocks are persistent: one thread has the copy engine fetch queries, keys
// and values ahead, across tiles, and each consumer warpgroup takes a part of 64 queries at a time.
// While one does its softmax, the tensor cores serve the others.
//
// Usually a tile has one part for each consumer, and the keys pass by in blocks. If one block holds
// all keys, it stays while the parts are dealt out in turn. Scores and sums are then never needed
// together, which leaves registers for more keys or more consumers.
#pragma once

#include "pipeline.cuh"
#include "softmax.cuh"
#include "wgmma.cuh"

namespace quench::cuda {

constexpr int kConsumers = Config::kConsumers;
using Registers = RegisterShares<kConsumers>;

// A panel is 64 elements of each token. The copy engine pads the last with zeros.
constexpr int kKeyPanels = ceil_div(Config::kKeySize, 64);
constexpr int kValuePanels = ceil_div(Config::kValueSize, 64);

// Each stage of queries then always goes to the same consumer.
static_assert(Config::kQueryStages % kConsumers == 0);

struct QueryStage {
  u8 panels[kKeyPanels][64 * kLineBytes];
};

struct KeyStage {
  u8 keys[kKeyPanels][kKeys * kLineBytes];
  u8 values[kValuePanels][kKeys * kLineBytes];
};

struct Shared {
  QueryStage queries[Config::kQueryStages];
  KeyStage stages[Config::kStages];
  HeadEpilogue::Columns columns[4 * kConsumers];
  BlockMask::Row masks[4 * kConsumers];
  Ring<Config::kQueryStages> query_ring;
  Ring<Config::kStages> ring;
};

QUENCH_INLINE u32 count_tiles(const AttentionParameters& parameters) {
  return parameters.batches * Config::kHeads * ceil_div(parameters.queries, Config::kQueries);
}

QUENCH_INLINE int count_parts(const AttentionParameters& parameters, Queries tile) {
  if constexpr (!Config::kOneBlock) return kConsumers;
  return ceil_div(min(Config::kQueries, parameters.queries - tile.query), 64);
}

template <int kPanels, int kBytes>
QUENCH_INLINE void fetch_panels(u8 (&panels)[kPanels][kBytes], const TensorMap& map, int batch,
                                int head, int token, u32 barrier) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    copy_box(shared_address(panels[panel]), map, Corner<4>{panel * 64, token, head, batch},
             barrier);
  }
}

QUENCH_INLINE void produce(const WgmmaAttentionParameters& parameters, Shared& shared) {
  Cursor<Config::kQueryStages> query_at;
  Cursor<Config::kStages> at;
  await_earlier_kernels();
  for (u32 tile = blockIdx.x; tile < count_tiles(parameters.common); tile += gridDim.x) {
    const Queries queries = queries_of(tile, parameters.common);
    const auto fetch_keys = [&](int block) QUENCH_LAMBDA {
      const u32 barrier = shared.ring.begin_filling(at, sizeof(KeyStage));
      KeyStage& stage = shared.stages[at.stage];
      const int key = block * kKeys;
      fetch_panels(stage.keys, parameters.k, queries.batch, queries.key_head(), key, barrier);
      fetch_panels(stage.values, parameters.v, queries.batch, queries.key_head(), key, barrier);
      at.advance();
    };
    fetch_keys(0);
#pragma unroll 1
    for (int part = 0; part < count_parts(parameters.common, queries); ++part, query_at.advance()) {
      fetch_panels(shared.queries[query_at.stage].panels, parameters.q, queries.batch, queries.head,
                   queries.query + 64 * part,
                   shared.query_ring.begin_filling(query_at, sizeof(QueryStage)));
    }
    const int blocks = queries.key_blocks(parameters.common, Config::kQueries);
#pragma unroll 1
    for (int block = 1; block < blocks; ++block) fetch_keys(block);
  }
}

QUENCH_INLINE void score(float (&scores)[kKeys / 2], const QueryStage& queries,
                         const KeyStage& stage) {
  const u64 q = describe_tile(shared_address(queries.panels));
  const u64 k = describe_tile(shared_address(stage.keys));
  begin_products();
#pragma unroll
  for (int depth = 0; depth < Config::kKeySize; depth += 16) {
    const int within = depth % 64 * sizeof(Element);
    const u64 a = q + (depth / 64 * sizeof(queries.panels[0]) + within) / 16;
    const u64 b = k + (depth / 64 * sizeof(stage.keys[0]) + within) / 16;
    multiply_tiles<Element>(scores, a, b, depth > 0);
  }
  commit_products();
  await_products<0>();
  pin(scores);
}

QUENCH_INLINE void add_values(float (&sums)[kValuePanels * 32], Weights& weights,
                              const KeyStage& stage) {
  const u64 v = describe_tile(shared_address(stage.values), sizeof(stage.values[0]));
  pin(sums);
  pin(weights);
  begin_products();
#pragma unroll
  for (int key = 0; key < kKeys; key += 16) {
    multiply_by_transposed<Element>(sums, weights[key / 16], v + key * kLineBytes / 16);
  }
  commit_products();
  await_products<0>();
  pin(sums);
}

QUENCH_INLINE void consume(const AttentionParameters& parameters, Shared& shared, int warp) {
  Cursor<Config::kQueryStages> query_at = {.stage = warp / 4};
  Cursor<Config::kStages> at;
  const auto release_keys = [&]() QUENCH_LAMBDA {
    shared.ring.release(at.stage);
    at.advance();
  };
  const auto attend = [&](Queries queries, int blocks) QUENCH_LAMBDA {
    OnlineSoftmax softmax;
    float sums[1][kValuePanels * 32] = {};
    shared.query_ring.await_full(query_at);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      const BlockMask mask(parameters, queries, block * kKeys);
      if constexpr (!Config::kOneBlock) shared.ring.await_full(at);
      float scores[kKeys / 2];
      score(scores, shared.queries[query_at.stage], shared.stages[at.stage]);
      if (block == blocks - 1) shared.query_ring.release(query_at.stage);
      mask.apply(scores, shared.masks[warp]);
      Weights weights;
      softmax.weigh(scores, weights, sums[0]);
      add_values(sums[0], weights, shared.stages[at.stage]);
      if constexpr (!Config::kOneBlock) release_keys();
    }
    query_at.skip(kConsumers);
    HeadEpilogue epilogue = epilogue_for(parameters, shared.columns[warp], queries);
    softmax.normalize(sums[0]);
    arrange_runs(sums[0]);
    epilogue.finish(sums);
  };

  await_earlier_kernels();
  int part = warp / 4;
  for (u32 tile = blockIdx.x; tile < count_tiles(parameters); tile += gridDim.x) {
    const Queries first = queries_of(tile, parameters);
    const int parts = count_parts(parameters, first);
    // Also a consumer that gets no part: it must not run a whole ring ahead of the others.
    if constexpr (Config::kOneBlock) shared.ring.await_full(at);
#pragma unroll 1
    for (; part < parts; part += kConsumers) {
      attend({first.batch, first.head, first.query + part * 64 + warp % 4 * 16},
             first.key_blocks(parameters, Config::kQueries));
    }
    part -= parts;
    if constexpr (Config::kOneBlock) release_keys();
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads, 1)
    attention_wgmma(const __grid_constant__ WgmmaAttentionParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  const int warp = warp_index();
  const bool is_producer = warp == 4 * kConsumers;
  if (is_producer && is_elected()) {
    prefetch_map(parameters.q);
    prefetch_map(parameters.k);
    prefetch_map(parameters.v);
    shared.query_ring.initialize(4);
    shared.ring.initialize(4 * kConsumers);
  }
  publish_barriers<1>();
  let_next_kernel_start();
  if (warp >= 4 * kConsumers) {
    Registers::become_producer();
    if (is_producer && is_elected()) produce(parameters, shared);
  } else {
    Registers::become_consumer();
    consume(parameters.common, shared, warp);
  }
}

}  // namespace quench::cuda
