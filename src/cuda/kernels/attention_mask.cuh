// Scales and masks the scores of one warp's 16 queries, as the tensor cores leave them (see
// epilogue.cuh).
#pragma once

#include "attention_tile.cuh"

namespace quench::cuda {

// Without a mask the scale is left to the softmax, where it joins the exponent's one multiply-add.
// With one it cannot be: a mask's -3.4e38 would overflow there.
constexpr bool kScaledLate = Config::kMaskKind0 == 0 && Config::kSoftcap == 0 && Config::kScale > 0;

// Of scores[i]. Keys count from the block's first.
QUENCH_INLINE int key_of(int i, int lane) { return i / 4 * 8 + i % 2 + lane % 4 * 2; }
QUENCH_INLINE int query_of(Queries at, int i, int lane) {
  return at.query + lane / 4 + i / 2 % 2 * 8;
}

// One mask's values for a block of keys.
template <class Stored, MaskKind kKind>
class MaskValues {
  static constexpr bool kOneRow = kKind == MaskKind::kOneRow;
  static constexpr int kLoads = ceil_div(kKeys, 32);

 public:
  // A warp's copy of the row that all queries share.
  struct alignas(16) Row {
    float values[kOneRow ? 32 * kLoads : 4];
  };

  QUENCH_INLINE MaskValues(const AttentionParameters& parameters, int index, Queries at,
                           int first_key)
      : parameters_(parameters), mask_(parameters.masks[index]), at_(at), first_key_(first_key) {
#pragma unroll
    for (int i = 0; kOneRow && i < kLoads; ++i) loaded_[i] = load<1>(0, 32 * i + lane_index());
  }

  // scores[i] = scores[i] * scale + mask, or with kReplaces the mask itself unless that is zero.
  template <bool kReplaces>
  QUENCH_INLINE void apply(float (&scores)[kKeys / 2], float scale, Row& row) const {
    if constexpr (kOneRow) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kLoads; ++i) row.values[32 * i + lane_index()] = loaded_[i][0];
      __syncwarp();
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2) {
      const float2 mask = pair_at(row, query_of(at_, i, lane_index()), key_of(i, lane_index()));
      scores[i] = kReplaces && mask.x != 0 ? mask.x : fmaf(scores[i], scale, mask.x);
      scores[i + 1] = kReplaces && mask.y != 0 ? mask.y : fmaf(scores[i + 1], scale, mask.y);
    }
  }

 private:
  template <int kCount>
  QUENCH_INLINE Run<Stored, kCount> load(int query, int key) const {
    const i64 line = at_.batch * mask_.batch + at_.head * mask_.head +
                     (kOneRow ? 0 : position_of(query) * mask_.token);
    const i64 step = kCount == 1 ? mask_.element : 1;
    const i64 along =
        Config::kRagged ? position_of(first_key_ + key) * step : first_key_ * step + key * step;
    return load_run<Stored, kCount>(mask_.address, line + along,
                                    key < at_.all_keys(parameters_) - first_key_);
  }

  // Where a query lies in the mask, as does a key of a ragged batch.
  QUENCH_INLINE int position_of(int token) const {
    const int within = min(token, at_.all_queries(parameters_) - 1);
    if constexpr (!Config::kRagged) return within;
    return min(read<u32>(parameters_.positions, 2 * i64{at_.first + within}),
               u32(parameters_.positions_end - 1));
  }

  QUENCH_INLINE float2 pair_at(const Row& row, int query, int key) const {
    if constexpr (kOneRow) {
      return make_float2(row.values[key], row.values[key + 1]);
    } else if constexpr (kKind == MaskKind::kPairsOfKeys) {
      const auto pair = load<2>(query, key);
      return make_float2(pair[0], pair[1]);
    } else if constexpr (kKind == MaskKind::kSingleKeys) {
      return make_float2(load<1>(query, key)[0], load<1>(query, key + 1)[0]);
    } else {
      return {};
    }
  }

  const AttentionParameters& parameters_;
  const StridedHeads& mask_;
  Queries at_;
  int first_key_;
  Run<Stored, 1> loaded_[kLoads];
};

// For one block of keys.
class BlockMask {
  using First = MaskValues<Config::Mask0, MaskKind{Config::kMaskKind0}>;
  using Second = MaskValues<Config::Mask1, MaskKind{Config::kMaskKind1}>;
  static constexpr bool kHasSecond = Config::kMaskKind1 != 0;

 public:
  struct Row {
    First::Row first;
    Second::Row second;
  };

  // Starts loading the rows that all queries share, so make this before the scores.
  QUENCH_INLINE BlockMask(const AttentionParameters& parameters, Queries at, int first_key)
      : parameters_(parameters),
        at_(at),
        first_key_(first_key),
        first_(parameters, 0, at, first_key),
        second_(parameters, 1, at, first_key) {}

  QUENCH_INLINE void apply(float (&scores)[kKeys / 2], Row& row) const {
    constexpr bool kIsCapped = Config::kSoftcap != 0;
    if constexpr (kIsCapped) {
#pragma unroll
      for (float& score : scores)
        score = tanhf(score * (Config::kScale / (kIsCapped ? Config::kSoftcap : 1)));
    }
    if constexpr (!kScaledLate) {
      first_.apply<Config::kMaskReplaces && !kHasSecond>(
          scores, kIsCapped ? Config::kSoftcap : Config::kScale, row.first);
    }
    if constexpr (kHasSecond) second_.apply<Config::kMaskReplaces>(scores, 1, row.second);
    // Blocks are sized to the keys, so most often only the last 16 are in question.
    if (seen_by(at_.query) < kKeys - 16) hide_unseen(scores, 0, kKeys - 16);
    if (seen_by(at_.query) < kKeys) hide_unseen(scores, kKeys - 16, kKeys);
  }

 private:
  // How many of the block's keys exist and, in causal attention, are not in the query's future.
  QUENCH_INLINE int seen_by(int query) const {
    const int keys = at_.all_keys(parameters_);
    return min(Config::kCausal ? query + parameters_.causal_offset + 1 : keys, keys) - first_key_;
  }

  QUENCH_INLINE void hide_unseen(float (&scores)[kKeys / 2], int first_key, int end_key) const {
    const int lane = fresh_lane_index();
#pragma unroll
    for (int i = first_key / 2; i < end_key / 2; ++i) {
      // With the lane's offset on the right, the left is a constant.
      if (key_of(i, 0) >= seen_by(query_of(at_, i, lane)) - key_of(0, lane))
        scores[i] = -infinity();
    }
  }

  const AttentionParameters& parameters_;
  Queries at_;
  int first_key_;
  First first_;
  Second second_;
};

}  // namespace quench::cuda
