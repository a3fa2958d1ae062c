// Bytes as 16-bit words on AVX2, for rows whose chains would be short: thin layers, and pixels that
// fill their range. They multiply as fast as floats do, and need no measuring.
//
// Four values along K are two steps: those at even places, and then those at odd ones.
#pragma once

#include "cpu/programs/rows.h"
#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

// The least depth of a row. Any depth is a multiple of 4.
inline constexpr int64_t kLeastWordDepth = 16;

// Takes the zero point off.
void widen_rows(Rows bytes, int64_t rows, int64_t depth, int zero_point, Rows words);

void widen_panel(const std::byte* bytes, int64_t depth, std::byte* words);

// c += a b, where TileArgs::depth counts the bytes of a row of words. If `is_half`, only the first
// eight columns are touched.
void multiply_words(TileArgs args, int64_t rows, bool is_half);

}  // namespace quench::cpu
