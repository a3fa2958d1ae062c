// Attention for one query in each sequence, as in decoding, where all the time goes into reading
// keys and values.
//
// A block takes a span of the keys, for Config::kGroup heads that share them. A team of lanes takes
// one key at a time, with 8 elements in each lane. Where a head has several spans, the block that
// ends last merges their results.
#pragma once

#include "finish.cuh"

namespace quench::cuda {

constexpr int kGroup = Config::kGroup;
constexpr int kTeam = Config::kTeam;
constexpr int kTeams = Config::kThreads / kTeam;
constexpr int kWarps = Config::kThreads / 32;
// The keys that a team has in flight.
constexpr int kAhead = Config::kAhead;
constexpr int kResults = kGroup * Config::kValueSize;

// exp(score - largest), which is 0 for a hidden key even if all are hidden.
QUENCH_INLINE float weight_of(float score, float largest) {
  return fast_exp2((score - (largest == -infinity() ? 0.0f : largest)) * 1.44269504f);
}

// The softmax over some of the keys, before its division.
template <int kCount>
struct Partial {
  float largest = -infinity();
  float total = 0;
  float sums[kCount] = {};

  QUENCH_INLINE void raise_to(float top) {
    const float factor = weight_of(largest, top);
    largest = top;
    total *= factor;
#pragma unroll
    for (float& sum : sums) sum *= factor;
  }

  QUENCH_INLINE void merge_teams() {
    float top = largest;
#pragma unroll
    for (int distance = kTeam; distance < 32; distance *= 2)
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
    raise_to(top);
#pragma unroll
    for (int distance = kTeam; distance < 32; distance *= 2) {
      total += __shfl_xor_sync(kAllLanes, total, distance);
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
  }
};

// `part` gives the largest score, the total and the sum of each of `count` parts.
template <class Part>
QUENCH_INLINE Partial<1> merged(int count, const Part& part) {
  Partial<1> all;
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float3 next = part(i);
    all.raise_to(fmaxf(all.largest, next.x));
    const float factor = weight_of(next.x, all.largest);
    all.total += factor * next.y;
    all.sums[0] += factor * next.z;
  }
  return all;
}

class Heads {
 public:
  QUENCH_INLINE Heads(const AttentionParameters& parameters, int index)
      : batch(index / (Config::kHeads / kGroup)),
        first(index % (Config::kHeads / kGroup) * kGroup),
        parameters_(parameters) {}

  // Asks the cache for what add_keys() will read, which is harmless while it is being written.
  QUENCH_INLINE void expect_keys(int start, int end) const {
    for (int key = start + threadIdx.x; key < end; key += Config::kThreads) {
      prefetch_line(parameters_.k.address + sizeof(Config::Cached) * line(parameters_.k, key));
      prefetch_line(parameters_.v.address + sizeof(Config::Cached) * line(parameters_.v, key));
    }
  }

  QUENCH_INLINE void load_queries() {
#pragma unroll
    for (int head = 0; head < kGroup; ++head) {
      queries_[head] = load_run<Config::Element, 8>(
          parameters_.q.address,
          batch * parameters_.q.batch + (first + head) * parameters_.q.head + element(),
          element() < Config::kKeySize);
    }
  }

  // Takes in kAhead keys for each team, from `start` on.
  QUENCH_INLINE void add_keys(Partial<8> (&partials)[kGroup], int start, int end) const {
    Run<Config::Cached, 8> keys[kAhead];
    Run<Config::Cached, 8> values[kAhead];
    float2 masks[kAhead][kGroup];
    const auto key_at = [&](int i) QUENCH_LAMBDA -> int {
      return start + i * kTeams + threadIdx.x / kTeam;
    };
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int key = key_at(i);
      keys[i] = load_cached(parameters_.k, key, key < end && element() < Config::kKeySize);
      values[i] = load_cached(parameters_.v, key, key < end && element() < Config::kValueSize);
#pragma unroll
      for (int head = 0; head < kGroup; ++head) {
        masks[i][head] = {load_mask<Config::Mask0>(0, head, key, kHasFirst && key < end),
                          load_mask<Config::Mask1>(1, head, key, kHasSecond && key < end)};
      }
    }
#pragma unroll
    for (int head = 0; head < kGroup; ++head) {
      Partial<8>& partial = partials[head];
      float scores[kAhead];
      float top = partial.largest;
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const float score = masked(dot(queries_[head], keys[i]), masks[i][head]);
        scores[i] = key_at(i) < end ? score : -infinity();
        top = fmaxf(top, scores[i]);
      }
      partial.raise_to(top);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const float weight = weight_of(scores[i], top);
        partial.total += weight;
#pragma unroll
        for (int j = 0; j < 8; ++j) partial.sums[j] += weight * values[i][j];
      }
    }
  }

  // `index` counts through the values of these heads.
  QUENCH_INLINE void finish(int index, const Partial<1>& all) const {
    const bool drop = Config::kNanToZero && !(all.total > 0);
    const float result[1] = {drop ? 0.0f : all.sums[0] / all.total};
    finish_run<Functor>(result, parameters_.functor, batch, first * Config::kValueSize + index,
                        Config::kHeads * Config::kValueSize, true);
  }

  static QUENCH_INLINE int element() { return threadIdx.x % kTeam * 8; }

  const int batch;
  const int first;

 private:
  static constexpr bool kHasFirst = Config::kMaskKind0 != 0;
  static constexpr bool kHasSecond = Config::kMaskKind1 != 0;

  QUENCH_INLINE i64 line(const StridedHeads& array, int key) const {
    return batch * array.batch + first / (Config::kHeads / Config::kKeyHeads) * array.head +
           key * array.token;
  }

  QUENCH_INLINE Run<Config::Cached, 8> load_cached(const StridedHeads& array, int key,
                                                   bool wanted) const {
    return load_run<Config::Cached, 8>(array.address, line(array, key) + element(), wanted);
  }

  template <class Stored>
  QUENCH_INLINE float load_mask(int index, int head, int key, bool wanted) const {
    const StridedHeads& mask = parameters_.masks[index];
    if (!(index == 0 ? kHasFirst : kHasSecond)) return 0;
    return load_one<Stored>(
        mask.address, batch * mask.batch + (first + head) * mask.head + key * mask.element, wanted);
  }

  static QUENCH_INLINE float dot(const Run<Config::Element, 8>& query,
                                 const Run<Config::Cached, 8>& key) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += query[i] * key[i];
#pragma unroll
    for (int distance = 1; distance < kTeam; distance *= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    return sum;
  }

  static QUENCH_INLINE float masked(float product, float2 masks) {
    float score = product * Config::kScale;
    constexpr float kCap = Config::kSoftcap != 0 ? Config::kSoftcap : 1;
    if constexpr (Config::kSoftcap != 0) score = kCap * tanhf(score / kCap);
    if constexpr (kHasSecond) score += masks.x;
    const float last = kHasSecond ? masks.y : masks.x;
    return Config::kMaskReplaces && last != 0 ? last : score + last;
  }

  const AttentionParameters& parameters_;
  Run<Config::Element, 8> queries_[kGroup];
};

// Whether all other blocks of these heads have come by. Their stores are then visible.
QUENCH_INLINE bool is_last_to_arrive(u32* counter, int blocks) {
  __threadfence();
  __syncthreads();
  const bool is_last =
      __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, blocks - 1) == blocks - 1);
  __threadfence();
  return is_last;
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    attention_single(const __grid_constant__ SingleAttentionParameters parameters) {
  __shared__ float2 weights[kWarps][kGroup];
  __shared__ float sums[kWarps][kResults];
  const int spans = ceil_div(parameters.common.keys, parameters.span);
  const int index = blockIdx.x / spans;
  const int first_key = blockIdx.x % spans * parameters.span;
  const int end = min(first_key + parameters.span, parameters.common.keys);
  Heads heads(parameters.common, index);
  let_next_kernel_start();
  heads.expect_keys(first_key, min(end, first_key + 2 * kAhead * kTeams));
  await_earlier_kernels();

  heads.load_queries();
  Partial<8> partials[kGroup];
#pragma unroll 1
  for (int start = first_key; start < end; start += kAhead * kTeams)
    heads.add_keys(partials, start, end);
#pragma unroll
  for (int head = 0; head < kGroup; ++head) {
    Partial<8>& partial = partials[head];
    partial.merge_teams();
    if (lane_index() == 0) weights[threadIdx.x / 32][head] = {partial.largest, partial.total};
    if (lane_index() >= kTeam || Heads::element() >= Config::kValueSize) continue;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums[threadIdx.x / 32][head * Config::kValueSize + Heads::element() + i] = partial.sums[i];
  }
  __syncthreads();

  float4* const stored = reinterpret_cast<float4*>(parameters.partials);
  for (int i = threadIdx.x; i < kResults; i += Config::kThreads) {
    const Partial<1> own = merged(kWarps, [&](int warp) QUENCH_LAMBDA {
      const float2 pair = weights[warp][i / Config::kValueSize];
      return make_float3(pair.x, pair.y, sums[warp][i]);
    });
    if (spans == 1) {
      heads.finish(i, own);
    } else {
      stored[blockIdx.x * kResults + i] = {own.largest, own.total, own.sums[0], 0};
    }
  }
  if (spans == 1 || !is_last_to_arrive(reinterpret_cast<u32*>(parameters.counters) + index, spans))
    return;
  for (int i = threadIdx.x; i < kResults; i += Config::kThreads) {
    heads.finish(i, merged(spans, [&](int span) QUENCH_LAMBDA {
                   const float4 part = __ldcg(&stored[(index * spans + span) * kResults + i]);
                   return make_float3(part.x, part.y, part.z);
                 }));
  }
}

}  // namespace quench::cuda
