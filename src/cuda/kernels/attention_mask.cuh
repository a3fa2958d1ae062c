// Scales and masks the scores of one warp's 16 queries, as the tensor cores leave them (see
// epilogue.cuh).
#pragma once

#include "attention_tile.cuh"

namespace quench::cuda {

// Without a mask the scale is left to the softmax, where it joins the exponent's one multiply-add.
// With one it cannot be: a mask's -3.4e38 would overflow there.
constexpr bool kScaledLate = !Config::kMasked && Config::kScale > 0;

// For one block of keys.
class BlockMask {
  static constexpr bool kSharedRow = Config::kMasked && !Config::kMaskPerQuery;
  static constexpr int kLoads = ceil_div(kKeys, 32);

 public:
  // A warp's copy of the row that all queries share.
  struct alignas(16) Row {
    float values[kSharedRow ? 32 * kLoads : 4];
  };

  // Starts loading that row, so make this before the scores.
  QUENCH_INLINE BlockMask(const AttentionParameters& parameters, Queries at, int first_key)
      : parameters_(parameters), at_(at), first_key_(first_key) {
#pragma unroll
    for (int i = 0; kSharedRow && i < kLoads; ++i) loaded_[i] = load(0, 32 * i + lane_index());
  }

  QUENCH_INLINE void apply(float (&scores)[kKeys / 2], Row& row) const {
    if constexpr (kSharedRow) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kLoads; ++i) row.values[32 * i + lane_index()] = loaded_[i][0];
      __syncwarp();
    }
    if constexpr (!kScaledLate) scale_and_mask(scores, row);
    // Blocks are sized to the keys, so most often only the last 16 are in question.
    if (seen_by(at_.query) < kKeys - 16) hide_unseen(scores, 0, kKeys - 16);
    if (seen_by(at_.query) < kKeys) hide_unseen(scores, kKeys - 16, kKeys);
  }

 private:
  // Of scores[i]. Keys count from the block's first.
  static QUENCH_INLINE int key_of(int i, int lane) { return i / 4 * 8 + i % 2 + lane % 4 * 2; }
  QUENCH_INLINE int query_of(int i, int lane) const { return at_.query + lane / 4 + i / 2 % 2 * 8; }

  QUENCH_INLINE Run<Config::Mask, 1> load(int query, int key) const {
    const StridedHeads& mask = parameters_.mask;
    const i64 first = at_.batch * mask.batch + at_.head * mask.head + first_key_ +
                      min(query, parameters_.queries - 1) * mask.token;
    return load_run<Config::Mask, 1>(mask.address, first + key,
                                     key < parameters_.keys - first_key_);
  }

  QUENCH_INLINE void scale_and_mask(float (&scores)[kKeys / 2], const Row& row) const {
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      float value = 0;
      if constexpr (kSharedRow) {
        value = row.values[key_of(i, lane_index())];
      } else if constexpr (Config::kMasked) {
        value = load(query_of(i, lane_index()), key_of(i, lane_index()))[0];
      }
      scores[i] =
          Config::kMaskReplaces && value != 0 ? value : fmaf(scores[i], Config::kScale, value);
    }
  }

  // How many of the block's keys exist and, in causal attention, are not in the query's future.
  QUENCH_INLINE int seen_by(int query) const {
    const int end = Config::kCausal ? query + parameters_.causal_offset + 1 : parameters_.keys;
    return min(end, parameters_.keys) - first_key_;
  }

  QUENCH_INLINE void hide_unseen(float (&scores)[kKeys / 2], int first_key, int end_key) const {
    const int lane = fresh_lane_index();
#pragma unroll
    for (int i = first_key / 2; i < end_key / 2; ++i) {
      // With the lane's offset on the right, the left is a constant.
      if (key_of(i, 0) >= seen_by(query_of(i, lane)) - key_of(0, lane)) scores[i] = -infinity();
    }
  }

  const AttentionParameters& parameters_;
  Queries at_;
  int first_key_;
  Run<Config::Mask, 1> loaded_[kLoads];
};

}  // namespace quench::cuda
