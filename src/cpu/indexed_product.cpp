// clang-format off
#include "cpu/indexed_product.h"
#include "base/checked.h"
#include "cpu/tile_template.h"
#include "cpu/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/indexed_product.cpp"
#include <hwy/foreach_target.h>
#include "cpu/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

// Sums for six rows, the weights and a broadcast must fit the registers: AVX2 has 16, others 32.
constexpr int kMostVectors = kLanes == 8 ? 2 : 4;
// With one vector of columns, more rows must make up the sums that hide the latency.
constexpr int most_rows(int vectors) { return vectors == 1 ? 8 : 6; }
// With a row or two, more columns must.
constexpr int kMostVectorsOfOneRow = 8;

// Tiles of one size, down the rows.
struct Tiles {
  const int64_t* row_offsets;
  int64_t count;
  int64_t column;
  float* c;
  // For each step along k, a tile prefetches this many bytes further.
  const std::byte* prefetch;
  int64_t prefetch_step;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const IndexedProduct& p, Tiles& tiles) {
  const float* b = p.b + tiles.column / kPanelColumns * p.panel_stride;
  // From the first vector of weights to the others.
  int64_t apart[kVectors];
  for (int j = 0; j < kVectors; ++j) {
    const int64_t column = tiles.column % kPanelColumns + j * kLanes;
    apart[j] = column / kPanelColumns * p.panel_stride + column % kPanelColumns;
  }
  b += apart[0];
  for (int j = kVectors - 1; j >= 0; --j) apart[j] -= apart[0];

  for (; tiles.count > 0; --tiles.count) {
    Floats sums[kRows][kVectors];
    const float* rows[kRows];
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      rows[i] = p.a + tiles.row_offsets[i];
      // Otherwise g++ adds the two offsets in every step.
      asm("" : "+r"(rows[i]));
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] =
            p.accumulate ? hn::LoadU(kFloats, tiles.c + i * p.c_stride + j * kLanes) : splat(0);
      }
    }
    const int64_t* offset = p.depth_offsets;
    const float* line = b;
    const auto step = [&]() HWY_ATTR {
      const int64_t k = *offset++;
      Floats weights[kVectors];
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j) weights[j] = hn::LoadU(kFloats, line + apart[j]);
      line += kPanelColumns;
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Floats x = splat(rows[i][k]);
        QUENCH_UNROLL
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(x, weights[j], sums[i][j]);
      }
    };
    const int64_t* const end = offset + p.depth;
    for (int64_t left = p.depth % 2; left > 0; --left) step();
    while (offset != end) {
      __builtin_prefetch(tiles.prefetch, 0, 2);
      tiles.prefetch += 2 * tiles.prefetch_step;
      step();
      step();
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j)
        hn::StoreU(sums[i][j], kFloats, tiles.c + i * p.c_stride + j * kLanes);
    }
    tiles.row_offsets += kRows;
    tiles.c += kRows * p.c_stride;
  }
}

using TilesFunction = void (*)(const IndexedProduct& p, Tiles& tiles);

template <int kVectors, int... kRows>
constexpr std::array<TilesFunction, 8> heights(std::integer_sequence<int, kRows...> /*rows*/) {
  return {multiply_tiles<kRows + 1, kVectors>...};
}

template <int... kVectors>
constexpr auto sizes(std::integer_sequence<int, kVectors...> /*vectors*/) {
  return std::array{
      heights<kVectors + 1>(std::make_integer_sequence<int, most_rows(kVectors + 1)>())...};
}

constexpr auto kTiles = sizes(std::make_integer_sequence<int, kMostVectors>());

// Returns how many columns it took.
int64_t multiply_columns(const IndexedProduct& p, int64_t done) {
  const int64_t left = ceil_div(p.columns - done, kLanes);
  Tiles tiles = {p.row_offsets,
                 1,
                 p.first_column + done,
                 p.c + done,
                 reinterpret_cast<const std::byte*>(p.b),
                 0};
  if (p.rows <= 2 && left >= kMostVectorsOfOneRow / 2) {
    const bool is_widest = p.rows == 1 && left >= kMostVectorsOfOneRow;
    (is_widest     ? multiply_tiles<1, kMostVectorsOfOneRow>
     : p.rows == 1 ? multiply_tiles<1, kMostVectorsOfOneRow / 2>
                   : multiply_tiles<2, kMostVectorsOfOneRow / 2>)(p, tiles);
    return kMostVectorsOfOneRow / (is_widest ? 1 : 2) * kLanes;
  }
  const auto vectors = static_cast<int>(std::min<int64_t>(left, kMostVectors));
  // Tiles of two heights that differ by one: a last tile of a row or two would wait on its sums.
  const int64_t count =
      vectors == 1 ? ceil_div(p.rows, most_rows(1)) : ceil_div(p.rows, most_rows(2));
  const int64_t least = p.rows / count;
  const int64_t taller = p.rows - least * count;
  if (p.prefetches) {
    const float* next =
        p.b +
        (tiles.column / kPanelColumns + ceil_div(vectors * kLanes, kPanelColumns)) * p.panel_stride;
    tiles.prefetch = reinterpret_cast<const std::byte*>(left > vectors ? next : p.upcoming);
    tiles.prefetch_step = std::min(ceil_div(kLineBytes, count), kLineBytes / 2);
  }
  tiles.count = taller;
  if (taller > 0) kTiles[vectors - 1][least](p, tiles);
  tiles.count = count - taller;
  kTiles[vectors - 1][least - 1](p, tiles);
  return vectors * kLanes;
}

void multiply(const IndexedProduct& product) {
  for (int64_t done = 0; done < product.columns;) done += multiply_columns(product, done);
}

}  // namespace

IndexedKernel indexed_table() { return {multiply, kLanes, kMostVectors * kLanes}; }

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

IndexedKernel indexed_kernel(Isa isa) { return QUENCH_FOR_ISA(isa, indexed_table)(); }

}  // namespace quench::cpu
#endif
