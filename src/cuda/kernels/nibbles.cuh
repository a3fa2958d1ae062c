// 4-bit weights as they lie in a file: see ir/nibble_weights.h.
#pragma once

#include "memory.cuh"

namespace quench::cuda {

// The rows of a panel come in blocks of this many, and each block lies within one group.
constexpr int kNibbleBlock = 32;
constexpr int kNibbleBlockBytes = kNibbleBlock * 16 / 2;

// A lane's share of a block: rows 8 * (lane % 4) to 8 more, of columns 2 * (lane / 4) and the next.
struct Nibbles {
  Run<u32, 2> words;
  Run<Config::Scale, 2> scales;
  Run<u8, 2> zero_points;

  static QUENCH_INLINE int column() { return lane_index() / 4 * 2; }
  static QUENCH_INLINE int row() { return lane_index() % 4 * 8; }

  static QUENCH_INLINE Address panel_at(const NibbleProductParameters& parameters, i64 panel) {
    return parameters.product.b.address +
           panel * ceil_div(Config::kDepth, kNibbleBlock) * kNibbleBlockBytes;
  }

  // Beyond the depth, all is zero.
  QUENCH_INLINE void load(const NibbleProductParameters& parameters, i64 panel, u32 block) {
    const bool wanted = block * kNibbleBlock < Config::kDepth;
    words = load_run<u32, 2>(panel_at(parameters, panel),
                             block * (kNibbleBlockBytes / 4) + 2 * row() + column(), wanted);
    const i64 first = panel * ceil_div(Config::kDepth, Config::kGroup) * 16 + column();
    const i64 index = first + block / (Config::kGroup / kNibbleBlock) * 16;
    scales = load_run<Config::Scale, 2>(parameters.scales, index, wanted);
    if constexpr (Config::kZeroPoint < 0)
      zero_points = load_run<u8, 2>(parameters.zero_points, index, wanted);
  }

  QUENCH_INLINE u32 zero_point(int side) const {
    return Config::kZeroPoint < 0 ? zero_points[side] : Config::kZeroPoint;
  }
};

}  // namespace quench::cuda
