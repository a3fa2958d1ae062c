// clang-format off
#include "cpu/windows/indexed_product.h"
#include "base/checked.h"
#include "cpu/tiles/tile_template.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/windows/indexed_product.cpp"
#include <hwy/foreach_target.h>
#include "cpu/windows/finish_tile.h"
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
// A shorter sum is over before a prefetch could arrive.
constexpr int64_t kLeastDepthToPrefetch = 32;

// Tiles of one size, down the rows.
struct Tiles {
  int64_t row;
  int64_t count;
  int64_t column;
  // For each step along k, a tile prefetches this many bytes further.
  const std::byte* prefetch;
  int64_t prefetch_step;
};

// For the last tiles of rows that end within a vector.
HWY_NOINLINE void finish_ragged(const IndexedProduct& p, const Tiles& tiles, const float* sums,
                                int rows) {
  for (int64_t row = tiles.row; row < tiles.row + rows; ++row) {
    for_each_vector(p.columns - tiles.column, [&](auto lanes) HWY_ATTR {
      Floats sum[1][1] = {{hn::LoadU(kFloats, sums)}};
      sums += kLanes;
      lanes.first += tiles.column;
      finish_tile(sum, p.finish, row, lanes);
    });
  }
}

// What the tile's Finish will touch arrives while its sums are taken.
template <int kRows, int kVectors>
HWY_INLINE void prefetch_finish(const Finish& finish, const Tiles& tiles) {
  const Finish::Matrix<const float>& residual = finish.addends[1];
  for (int j = 0; j < kVectors * kLanes; j += kPanelColumns) {
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i)
      __builtin_prefetch(finish.out.at(tiles.row + i, tiles.column + j));
    if (finish.addend_count < 2) continue;
    QUENCH_UNROLL
    for (int i = 0; i < kRows; ++i)
      __builtin_prefetch(residual.at(tiles.row + i, tiles.column + j));
  }
}

template <int kRows, int kVectors>
HWY_INLINE void accumulate(const IndexedProduct& p, Tiles& tiles, const float* line,
                           const int64_t (&apart)[kVectors], Floats (&sums)[kRows][kVectors]) {
  const float* rows[kRows];
  QUENCH_UNROLL
  for (int i = 0; i < kRows; ++i) {
    rows[i] = p.a + p.row_offsets[tiles.row + i];
    // Otherwise g++ adds the two offsets in every step.
    asm("" : "+r"(rows[i]));
  }
  const int64_t* offset = p.depth_offsets;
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
  if (p.depth % 2 != 0) step();
  const std::byte* prefetch = tiles.prefetch;
  const int64_t prefetch_step = 2 * tiles.prefetch_step;
  while (offset != end) {
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; j += kPanelColumns / kLanes)
      __builtin_prefetch(prefetch + apart[j] * sizeof(float), 0, 2);
    step();
    step();
    prefetch += prefetch_step;
  }
  tiles.prefetch = prefetch;
}

template <int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const IndexedProduct& p, Tiles& tiles) {
  const auto place = [&](int64_t vector) {
    const int64_t column = p.first_column + tiles.column + vector * kLanes;
    return column / kPanelColumns * p.panel_stride + column % kPanelColumns;
  };
  // From the first vector of weights to the others.
  int64_t apart[kVectors] = {};
  for (int j = 1; j < kVectors; ++j) apart[j] = place(j) - place(0);
  const float* b = p.b + place(0);

  for (; tiles.count > 0; --tiles.count, tiles.row += kRows) {
    Floats sums[kRows][kVectors];
    fill(sums, 0);
    if (p.start.data != nullptr) {
      QUENCH_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = hn::LoadU(
            kFloats, p.start.at(tiles.row + i / kVectors, tiles.column + i % kVectors * kLanes));
      }
    }
    if (p.depth >= kLeastDepthToPrefetch) prefetch_finish<kRows, kVectors>(p.finish, tiles);
    accumulate(p, tiles, b, apart, sums);
    if (tiles.column + kVectors * kLanes <= p.columns) {
      finish_tile(sums, p.finish, tiles.row, WholeLanes{tiles.column});
      continue;
    }
    float spilled[kRows * kVectors * kLanes];
    QUENCH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      hn::StoreU(sums[i / kVectors][i % kVectors], kFloats, spilled + i * kLanes);
    finish_ragged(p, tiles, spilled, kRows);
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
  Tiles tiles = {0, 1, done, reinterpret_cast<const std::byte*>(p.b), 0};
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
    const float* next = p.b + ((p.first_column + done) / kPanelColumns +
                               ceil_div(vectors * kLanes, kPanelColumns)) *
                                  p.panel_stride;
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
