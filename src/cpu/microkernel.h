// The innermost loops of products. They only accumulate a tile, and know no scale or activation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cpu/isa.h"
#include "ir/layout.h"

namespace quench::cpu {

// Weights lie in panels of 16 columns: floats as [K][16], bytes as [K / 4][16][4] with K padded to
// a multiple of kChainSpan. Either way, one step along K is one cache line.
inline constexpr int64_t kPanelColumns = 16;
inline constexpr int64_t kLineBytes = 64;

// None for types that have no microkernels.
Layout panel_layout(DType dtype, const Extents& shape);

enum class Arithmetic {
  // c += a b, each sum in order of k, so that tiles and blocks do not change a bit.
  kFloat,
  // c += a b for unsigned a, wrapping around. The caller starts c at -128 times b's column sums.
  kBytes,
  // c += (a - 128) b, for operands within the bounds of chain_bounds.h.
  kChainedBytes,
};

struct TileArgs {
  // Rows of `depth` elements.
  const std::byte* a = nullptr;
  int64_t a_stride = 0;
  // The first panel, from the same k on as `a`.
  const std::byte* b = nullptr;
  int64_t panel_stride = 0;
  // For bytes, a multiple of kChainSpan.
  int64_t depth = 0;
  // Rows of floats or of i32.
  std::byte* c = nullptr;
  int64_t c_stride = 0;
  // Otherwise c starts at zero. Always true for kBytes.
  bool accumulate = false;
  // kChainedBytes: for each span, -128 times the sum of the weights in each of its 32 lanes.
  const int16_t* chain_starts = nullptr;
  // Weights that will be needed next: this many lines are prefetched for every 16 steps.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_lines = 0;
};

inline constexpr int64_t kStepsPerPrefetch = 16;

using TileFunction = void (*)(const TileArgs& args);

struct Microkernel {
  std::string_view name;
  Arithmetic arithmetic;
  Isa isa;
  // The largest tile.
  int rows;
  int panels;
  // For any tile up to that size.
  TileFunction (*tile)(int rows, int panels);
};

// Those that `isa` allows, the fastest first. Dispatch, tests and benchmarks all read this.
std::vector<Microkernel> microkernels(Isa isa, Arithmetic arithmetic);

// Each file's rows.
std::vector<Microkernel> portable_microkernels();
std::vector<Microkernel> avx2_microkernels();
std::vector<Microkernel> avx512_microkernels();
std::vector<Microkernel> amx_microkernels();

}  // namespace quench::cpu
