#include "cpu/tiles/nibble_tiles.h"

#include <cmath>

#include "base/narrow_floats.h"
#include "cpu/tiles/nibble_template.h"

namespace quench::cpu {
namespace {

constexpr int place_of(int k) { return k / 8 * 8 + k % 2 * 4 + k % 8 / 2; }

void round_blocks(const float* x, int64_t blocks, RoundedBlock* rounded) {
  for (; blocks > 0; --blocks, x += kBlock, ++rounded) {
    float largest = 0;
    float poison = 0;
    for (int k = 0; k < kBlock; ++k) {
      largest = std::max(largest, std::abs(x[k]));
      poison += x[k] * 0;
    }
    *rounded = {{}, std::max(largest / INT8_MAX, RowScale::kSmallest) + poison, 0};
    for (int k = 0; k < kBlock && poison == 0; ++k) {
      const float steps = std::nearbyint(x[k] / rounded->scale);
      rounded->values[place_of(k)] = static_cast<int8_t>(steps);
      rounded->sum += steps;
    }
  }
}

template <int kRows, bool kIsRounded>
void portable_tile(const NibbleTileArgs& args) {
  for (int i = 0; i < kRows; ++i) std::fill_n(args.c.row<float>(i), kPanelColumns, 0.0f);
  for (int64_t block = 0; block < args.blocks; ++block) {
    const int64_t group = block / args.blocks_per_group;
    float scales[kPanelColumns];
    for (int64_t j = 0, at = group * kPanelColumns; j < kPanelColumns; ++j, ++at) {
      scales[j] = args.has_half_scales ? static_cast<float>(read_as<Float16>(args.scales + 2 * at))
                                       : read_as<float>(args.scales + 4 * at);
    }
    const uint8_t* zero_points = args.zero_points + group * args.zero_point_stride;
    float sums[kRows][kPanelColumns] = {};
    for (int k = 0; k < kBlock; ++k) {
      const std::byte* line = args.weights + block * kBlockBytes + k / 8 * kLineBytes;
      float weights[kPanelColumns];
      for (int64_t j = 0; j < kPanelColumns; ++j) {
        const auto nibble = static_cast<int>(read_as<uint32_t>(line + 4 * j) >> (k % 8 * 4) & 15);
        weights[j] = static_cast<float>(nibble - zero_points[j]);
      }
      for (int i = 0; i < kRows; ++i) {
        const float x =
            kIsRounded ? static_cast<float>(args.a.row<RoundedBlock>(i)[block].values[place_of(k)])
                       : args.a.row<float>(i)[block * kBlock + k];
        for (int64_t j = 0; j < kPanelColumns; ++j) sums[i][j] += x * weights[j];
      }
    }
    for (int i = 0; i < kRows; ++i) {
      const float scale = kIsRounded ? args.a.row<RoundedBlock>(i)[block].scale : 1;
      for (int64_t j = 0; j < kPanelColumns; ++j)
        args.c.row<float>(i)[j] += sums[i][j] * (scales[j] * scale);
    }
  }
}

}  // namespace

NibbleTiles nibble_tiles([[maybe_unused]] Isa isa) {
  NibbleTiles tiles = {"int4_portable_4x16",
                       round_blocks,
                       {portable_tile<1, true>, portable_tile<2, true>, portable_tile<3, true>,
                        portable_tile<4, true>},
                       {portable_tile<1, false>, portable_tile<2, false>, portable_tile<3, false>,
                        portable_tile<4, false>}};
#if defined(__x86_64__)
  if (includes(isa, Isa::kAvx2)) use_avx2(tiles);
  if (includes(isa, Isa::kAvx512Vnni)) use_avx512_vnni(tiles);
#elif defined(__aarch64__)
  if (includes(isa, Isa::kNeonDot)) use_neon_dot(tiles);
#endif
  return tiles;
}

}  // namespace quench::cpu
