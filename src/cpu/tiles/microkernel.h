// The innermost loops of products. They only accumulate a tile, and know no scale or activation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cpu/isa.h"
#include "ir/layout.h"

namespace quench::cpu {

// Weights lie in panels of 16 columns: floats as [K][16], bytes as [K / 4][16][4] and bf16 as
// [K / 2][16][2]. The last two pad K to a multiple of kChainSpan bytes. In all three, one step
// along K is one cache line.
inline constexpr int64_t kPanelColumns = 16;
inline constexpr int64_t kLineBytes = 64;

// K with its padding.
int64_t panel_depth(DType dtype, int64_t depth);
// None for types that have no microkernels.
Layout panel_layout(DType dtype, const Extents& shape);

enum class Arithmetic {
  // c += a b, each sum in order of k, so that tiles and blocks do not change a bit.
  kFloat,
  // c += (a - Microkernel::offset) b for unsigned a, wrapping around. TileArgs::column_starts makes
  // up for that, and for a zero point.
  kBytes,
  // c += a b for bf16, in floats. Subnormal numbers may count as 0.
  kPairs,
  // c += (a - 128) b, for operands within the bounds of chain_bounds.h.
  kChainedBytes,
  // c += (a - zero_point) b, for any operands, in chains that are as long as chain_lengths.h
  // allows.
  kMeasuredBytes,
};

struct TileArgs {
  // Rows of `depth` floats, or else of `depth` bytes.
  const std::byte* a = nullptr;
  int64_t a_stride = 0;
  // The first panel, from the same k on as `a`.
  const std::byte* b = nullptr;
  int64_t panel_stride = 0;
  // A multiple of the microkernel's depth_unit.
  int64_t depth = 0;
  // Rows of floats or of i32.
  std::byte* c = nullptr;
  int64_t c_stride = 0;
  // Otherwise c starts at zero, or for kBytes at `column_starts`.
  bool accumulate = false;
  // kChainedBytes: for each span, -128 times the sum of the weights in each of its 32 lanes.
  // kMeasuredBytes: from start_chains(), unless the zero point is 0.
  const int16_t* chain_starts = nullptr;
  // Weights that will be needed next: this many lines are prefetched for every 16 steps.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_lines = 0;
  // kBytes: one row of i32. AMX takes null for zeros.
  const std::byte* column_starts = nullptr;
  // kMeasuredBytes: for each span, from find_excesses().
  const uint32_t* excesses = nullptr;
  int16_t zero_point = 0;

  // Where the sums of kBytes start, and the distance between those rows.
  const std::byte* first_sums() const { return accumulate ? c : column_starts; }
  int64_t first_sums_stride() const { return accumulate ? c_stride : 0; }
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
  int64_t depth_unit;
  // For any tile up to that size.
  TileFunction (*tile)(int rows, int panels);
  // 128 where the instructions take only signed bytes.
  int offset = 0;
};

// Those that `isa` allows, the fastest first. Dispatch, tests and benchmarks all read this.
std::vector<Microkernel> microkernels(Isa isa, Arithmetic arithmetic);
// Of those, the ones for the best instruction set that has any.
std::vector<Microkernel> best_microkernels(Isa isa, Arithmetic arithmetic);

inline bool has_pairs(Isa isa) { return !microkernels(isa, Arithmetic::kPairs).empty(); }

// Each file's rows.
std::vector<Microkernel> portable_microkernels();
std::vector<Microkernel> avx2_microkernels();
std::vector<Microkernel> chain_microkernels();
std::vector<Microkernel> avx512_microkernels();
std::vector<Microkernel> amx_microkernels();
std::vector<Microkernel> neon_microkernels();

}  // namespace quench::cpu
