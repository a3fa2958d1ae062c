// What the files of microkernels share.
#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "cpu/tiles/microkernel.h"

// A tile's sums stay in registers only if every loop over it is unrolled before they are allocated.
#define QUENCH_UNROLL _Pragma("GCC unroll 32")

namespace quench::cpu {

// The table row for Tile<rows, panels>::run, at every size up to kRows by kPanels.
template <template <int, int> class Tile, int kRows, int kPanels = 1>
Microkernel microkernel_row(std::string_view name, Arithmetic arithmetic, Isa isa,
                            int64_t depth_unit = 1, int offset = 0) {
  static constexpr auto kTiles = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<TileFunction, sizeof...(kIndex)>{
        Tile<kIndex / kPanels + 1, kIndex % kPanels + 1>::run...};
  }(std::make_integer_sequence<int, kRows * kPanels>());
  return {name,
          arithmetic,
          isa,
          kRows,
          kPanels,
          depth_unit,
          [](int rows, int panels) { return kTiles[(rows - 1) * kPanels + panels - 1]; },
          offset};
}

template <class T>
[[gnu::always_inline]] inline T read_as(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

// Into the second-level cache. Returns where the next call should go on.
[[gnu::always_inline]] inline const std::byte* prefetch_lines(const std::byte* address,
                                                              int64_t lines) {
  for (int64_t line = 0; line < lines; ++line, address += kLineBytes)
    __builtin_prefetch(address, 0, 2);
  return address;
}

// A register for each row of a tile. Otherwise g++ tabulates every unrolled address on the stack.
template <int kRows>
class RowPointers {
 public:
  [[gnu::always_inline]] explicit RowPointers(const TileArgs& args) {
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) rows_[i] = args.a + i * args.a_stride;
    advance(0);
  }

  // Four bytes of a row, as an operand for assembly.
  [[gnu::always_inline]] const auto& at(int row, int step) const {
    return *reinterpret_cast<const std::byte(*)[4]>(rows_[row] + 4 * step);
  }

  [[gnu::always_inline]] void advance(int steps) {
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      rows_[i] += 4 * steps;
      asm("" : "+r"(rows_[i]));
    }
  }

 private:
  const std::byte* rows_[kRows];
};

}  // namespace quench::cpu
