#include "cpu/tiles/nibble_template.h"

#if defined(__aarch64__)
#include "cpu/tiles/neon.h"

namespace quench::cpu {
namespace {

// Of four columns.
[[gnu::always_inline]] inline float32x4_t scales_of(const Groups& groups, int quarter) {
  if (!groups.has_half_scales) return read_as<float32x4_t>(groups.scales + kVectorBytes * quarter);
  return vcvt_f32_f16(read_as<float16x4_t>(groups.scales + kVectorBytes / 2 * quarter));
}

[[gnu::always_inline]] inline float32x4_t zero_points_of(const Groups& groups, int quarter) {
  const uint16x8_t eight = vmovl_u8(vld1_u8(groups.zero_points + quarter / 2 * 8));
  return vcvtq_f32_u32(quarter % 2 == 0 ? vmovl_u16(vget_low_u16(eight)) : vmovl_high_u16(eight));
}

// A block goes by four columns at a time, so that four rows' totals and bytes stay in registers.
template <int kRows>
QUENCH_DOT void rounded_tile(const NibbleTileArgs& given) {
  const NibbleTileArgs args = given;
  float32x4_t totals[kRows][kVectorsPerLine] = {};
  Groups groups(args);
  const std::byte* weights = args.weights;
  for (int64_t block = 0; block < args.blocks;
       ++block, weights += kBlockBytes, groups.next_block()) {
    QUENCH_UNROLL
    for (int j = 0; j < kVectorsPerLine; ++j) {
      __builtin_prefetch(weights + j * kLineBytes + kPrefetchBytes);
      int32x4_t sums[kRows] = {};
      QUENCH_UNROLL
      for (int step = 0; step < 2 * kLinesPerBlock; ++step) {
        const auto both = read_as<uint8x16_t>(weights + step / 2 * kLineBytes + j * kVectorBytes);
        const int8x16_t nibbles = vreinterpretq_s8_u8(step % 2 == 0 ? both & 15 : both >> 4);
        QUENCH_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const int8_t* values = args.a.row<RoundedBlock>(i)[block].values;
          sums[i] = dot(sums[i], nibbles, load_bytes(values + step / 4 * kVectorBytes), step % 4);
        }
      }
      const float32x4_t scales = scales_of(groups, j);
      const float32x4_t zero_points = zero_points_of(groups, j);
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const RoundedBlock& x = args.a.row<RoundedBlock>(i)[block];
        const float32x4_t centred = vfmsq_n_f32(vcvtq_f32_s32(sums[i]), zero_points, x.sum);
        totals[i][j] = vfmaq_f32(totals[i][j], centred, scales * x.scale);
      }
    }
  }
  QUENCH_UNROLL
  for (int i = 0; i < kRows * kVectorsPerLine; ++i)
    vst1q_f32(args.c.row<float>(i / 4) + i % 4 * 4, totals[i / 4][i % 4]);
}

}  // namespace

void use_neon_dot(NibbleTiles& tiles) {
  tiles.name = "int4_neondot_4x16";
  tiles.of_rounded = {rounded_tile<1>, rounded_tile<2>, rounded_tile<3>, rounded_tile<4>};
}

}  // namespace quench::cpu
#endif
