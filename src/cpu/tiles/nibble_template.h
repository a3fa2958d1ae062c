// What the files of 4-bit tiles share.
#pragma once

#include "cpu/tiles/nibble_tiles.h"
#include "cpu/tiles/tile_template.h"

namespace quench::cpu {

inline constexpr int64_t kBlock = GroupedMatMul::kBlock;
inline constexpr int kLinesPerBlock = kBlock / 8;
inline constexpr int64_t kBlockBytes = kLinesPerBlock * kLineBytes;
// Far enough ahead to hide the memory's latency from a single row.
inline constexpr int64_t kPrefetchBytes = 8 * kBlockBytes;

// The scales and the zero points of the group that a tile is in.
class Groups {
 public:
  [[gnu::always_inline]] explicit Groups(const NibbleTileArgs& args)
      : scales(args.scales),
        zero_points(args.zero_points),
        has_half_scales(args.has_half_scales),
        args_(args),
        left_(args.blocks_per_group) {}

  [[gnu::always_inline]] void next_block() {
    __builtin_prefetch(scales + kPrefetchBytes / 4);
    if (--left_ > 0) return;
    left_ = args_.blocks_per_group;
    scales += has_half_scales ? kLineBytes / 2 : kLineBytes;
    zero_points += args_.zero_point_stride;
  }

  const std::byte* scales;
  const uint8_t* zero_points;
  bool has_half_scales;

 private:
  const NibbleTileArgs& args_;
  int64_t left_;
};

// Each replaces the functions that its instructions do faster.
void use_avx2(NibbleTiles& tiles);
void use_avx512_vnni(NibbleTiles& tiles);
void use_neon_dot(NibbleTiles& tiles);

}  // namespace quench::cpu
