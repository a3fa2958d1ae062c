// Attention on any GPU from sm_80 on. A block takes one tile of a head's queries, 16 for each warp,
// and copies the next block of keys and values while it works on this one.
#pragma once

#include "attention_ragged.cuh"
#include "mma.cuh"
#include "softmax.cuh"

namespace quench::cuda {

constexpr int kKeyWidth = round_up(Config::kKeySize, 16);
constexpr int kChunk = 16 / sizeof(Element);

// True f32 is a sum of two TF32 numbers. Three products of those keep 21 bits.
constexpr bool kSplits = kSame<Element, f32> && !Config::kTf32;

// Four words of an operand of multiply_fragments().
struct Fragment {
  u32 high[4];
  u32 low[4];

  QUENCH_INLINE explicit Fragment(const u32 (&words)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = kSplits ? (words[i] + 0x1000U) & ~0x1fffU : words[i];
      low[i] = __float_as_uint(__uint_as_float(words[i]) - __uint_as_float(high[i]));
    }
    if constexpr (kSame<Element, f32> && !kSplits) round_to_tf32(high);
  }
};

// sums[0..8] += a * b, for 16 columns.
QUENCH_INLINE void multiply(float* sums, const Fragment& a, const Fragment& b) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    if constexpr (kSplits) {
      multiply_fragments<Element>(sums + 2 * i, a.low, b.high[i], b.high[i + 1]);
      multiply_fragments<Element>(sums + 2 * i, a.high, b.low[i], b.low[i + 1]);
    }
    multiply_fragments<Element>(sums + 2 * i, a.high, b.high[i], b.high[i + 1]);
  }
}

// Lines are an odd number of 16-byte chunks apart, so the same chunk of eight covers all banks.
template <int kLines, int kWidth>
struct Tokens {
  static constexpr int kLineBytes = sizeof(Element) * kWidth + 16;
  u8 bytes[kLines * kLineBytes];

  QUENCH_INLINE u32 at(int line, int element) const {
    return shared_address(bytes) + line * kLineBytes + sizeof(Element) * element;
  }
  QUENCH_INLINE u32 word(int line, int index) const {
    return reinterpret_cast<const u32*>(bytes + line * kLineBytes)[index];
  }

  // Tokens from `end` on, and elements from `size` on, become zero.
  template <class Stored>
  QUENCH_INLINE void fetch(const StridedHeads& from, int batch, int head, int first, int end,
                           int size) {
    constexpr int kChunks = kWidth / kChunk;
    const Address origin = from.address + sizeof(Stored) * (batch * from.batch + head * from.head);
#pragma unroll
    for (int start = 0; start < kLines * kChunks; start += Config::kThreads) {
      const int line = (start + threadIdx.x) / kChunks;
      const int element = (start + threadIdx.x) % kChunks * kChunk;
      const bool inside = first + line < end && element < size;
      const i64 index = inside ? (first + line) * from.token + element : 0;
      if (line >= kLines) continue;
      if constexpr (kSame<Stored, Element>) {
        copy_async<16>(at(line, element), origin + sizeof(Element) * index, inside);
      } else {
        const auto narrow = load_run<Stored, 4>(origin, index, inside);
        reinterpret_cast<float4*>(bytes + line * kLineBytes)[element / 4] = {narrow[0], narrow[1],
                                                                             narrow[2], narrow[3]};
      }
    }
  }
};

struct Stage {
  Tokens<kKeys, kKeyWidth> keys;
  Tokens<kKeys, kValueWidth> values;
};

struct Shared {
  Tokens<Config::kQueries, kKeyWidth> queries;
  Stage stages[2];
  HeadEpilogue::Columns columns[Config::kThreads / 32];
  BlockMask::Row masks[Config::kThreads / 32];
};

QUENCH_INLINE void score(float (&scores)[kKeys / 2], const Shared& shared, const Stage& stage,
                         int warp) {
  const int lane = lane_index();
#pragma unroll
  for (int depth = 0; depth < kKeyWidth; depth += 2 * kChunk) {
    u32 q[4];
    load_matrices(q, shared.queries.at(warp * 16 + lane % 16, depth + lane / 16 * kChunk));
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      u32 k[4];
      load_matrices(k,
                    stage.keys.at(key + lane / 16 * 8 + lane % 8, depth + lane / 8 % 2 * kChunk));
      multiply(&scores[key / 2], Fragment(q), Fragment(k));
    }
  }
}

// For 32 bytes of depth and 16 columns, in the order of Weights.
QUENCH_INLINE Fragment values_at(const Stage& stage, int key, int column) {
  const int lane = lane_index();
  u32 v[4];
  if constexpr (kSame<Element, f32>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      v[i] = stage.values.word(key + lane % 4 * 2 + i % 2, column + i / 2 * 8 + lane / 4);
    }
  } else {
    load_matrices_transposed(v, stage.values.at(key + lane % 16, column + lane / 16 * 8));
  }
  return Fragment(v);
}

QUENCH_INLINE void add_values(float (&sums)[kValueWidth / 2], const Weights& weights,
                              const Stage& stage) {
#pragma unroll
  for (int column = 0; column < kValueWidth; column += 16) {
    // Tensor cores truncate as they add, which true f32 would notice over many keys.
    float partial[8] = {};
#pragma unroll
    for (int key = 0; key < kKeys; key += 2 * kChunk) {
      multiply(kSplits ? partial : &sums[column / 2], Fragment(weights[key / (2 * kChunk)]),
               values_at(stage, key, column));
    }
#pragma unroll
    for (int i = 0; kSplits && i < 8; ++i) sums[column / 2 + i] += partial[i];
  }
}

extern "C" __global__ void __launch_bounds__(Config::kThreads, 1)
    attention_mma(const __grid_constant__ AttentionParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  const int warp = warp_index();
  let_next_kernel_start();
  Queries queries;
  if constexpr (Config::kRagged) {
    await_earlier_kernels();
    check_offsets_and_positions(parameters);
    queries = ragged_queries_of(blockIdx.x, parameters);
    if (queries.query >= queries.length) return;
  } else {
    queries = queries_of(blockIdx.x, parameters);
    await_earlier_kernels();
  }
  const int first = queries.first;
  const int blocks = queries.key_blocks(parameters, Config::kQueries);
  const auto fetch = [&](int block) QUENCH_LAMBDA {
    Stage& stage = shared.stages[block % 2];
    const int end = first + queries.all_keys(parameters);
    stage.keys.fetch<Config::Cached>(parameters.k, queries.batch, queries.key_head(),
                                     first + block * kKeys, end, Config::kKeySize);
    stage.values.fetch<Config::Cached>(parameters.v, queries.batch, queries.key_head(),
                                       first + block * kKeys, end, Config::kValueSize);
    commit_copies();
  };

  shared.queries.fetch<Element>(parameters.q, queries.batch, queries.head, first + queries.query,
                                first + queries.all_queries(parameters), Config::kKeySize);
  fetch(0);
  queries.query += warp * 16;
  HeadEpilogue epilogue = epilogue_for(parameters, shared.columns[warp], queries);
  OnlineSoftmax softmax;
  float sums[1][kValueWidth / 2] = {};
#pragma unroll 1
  for (int block = 0; block < blocks; ++block) {
    await_copies<0>();
    __syncthreads();
    if (block + 1 < blocks) fetch(block + 1);
    if (queries.query >= queries.all_queries(parameters)) continue;
    const BlockMask mask(parameters, queries, block * kKeys);
    float scores[kKeys / 2] = {};
    score(scores, shared, shared.stages[block % 2], warp);
    mask.apply(scores, shared.masks[warp]);
    Weights weights;
    softmax.weigh(scores, weights, sums[0]);
    add_values(sums[0], weights, shared.stages[block % 2]);
  }
  softmax.normalize(sums[0]);
  arrange_runs(sums[0]);
  epilogue.finish(sums);
}

}  // namespace quench::cuda
