// The innermost loops of products with 4-bit weights, which they unpack in registers.
#pragma once

#include <array>

#include "cpu/isa.h"
#include "cpu/programs/rows.h"

namespace quench::cpu {

// One block of a row of activations, in 8 bits.
struct RoundedBlock {
  // Of each eight, the four at even places come first, as the nibbles do.
  int8_t values[GroupedMatMul::kBlock];
  float scale;
  float sum;
};

// c[i][j] = sum over k of a[i][k] * (w[k][j] - zero point) * scale, for one panel of columns. Sums
// run in order of k, so the height of a tile does not change a bit.
struct NibbleTileArgs {
  // RoundedBlocks or floats.
  Rows a;
  // As in ir/nibble_weights.h.
  const std::byte* weights = nullptr;
  const std::byte* scales = nullptr;
  bool has_half_scales = false;
  const uint8_t* zero_points = nullptr;
  // From one group's to the next; 0 if all are alike.
  int64_t zero_point_stride = 0;
  int64_t blocks = 0;
  int64_t blocks_per_group = 1;
  Rows c;
};

struct NibbleTiles {
  using Tile = void (*)(const NibbleTileArgs& args);
  static constexpr int kMostRows = 4;

  std::string_view name;
  void (*round)(const float* x, int64_t blocks, RoundedBlock* rounded);
  // By the number of rows, less one.
  std::array<Tile, kMostRows> of_rounded;
  std::array<Tile, kMostRows> of_floats;
};

NibbleTiles nibble_tiles(Isa isa);

}  // namespace quench::cpu
