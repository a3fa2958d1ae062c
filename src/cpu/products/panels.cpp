#include "cpu/products/panels.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"

namespace quench::cpu {

RowTiles::RowTiles(const Microkernel& kernel, int64_t rows)
    : count(ceil_div(rows, kernel.rows)),
      least(static_cast<int>(rows / count)),
      taller(rows % count) {}

void multiply_panels(const Microkernel& kernel, TileArgs args, int64_t rows, int panels,
                     const std::byte* upcoming) {
  const auto [tiles, least, taller] = RowTiles(kernel, rows);
  const TileFunction short_tile = kernel.tile(least, panels);
  const TileFunction tall_tile = taller > 0 ? kernel.tile(least + 1, panels) : short_tile;

  // Tiles take turns at the upcoming panels, each fetching the next few lines of one.
  const int64_t steps = kernel.arithmetic == Arithmetic::kFloat ? args.depth : args.depth / 4;
  const int64_t lines = ceil_div(kStepsPerPrefetch, std::max<int64_t>(tiles / panels, 1));
  const int64_t bytes_per_turn = ceil_div(steps, kStepsPerPrefetch) * lines * kLineBytes;
  int64_t fetched = 0;
  int panel = 0;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    args.prefetch_lines = upcoming != nullptr && fetched < steps * kLineBytes ? lines : 0;
    if (args.prefetch_lines > 0) args.prefetch = upcoming + panel * args.panel_stride + fetched;
    if (++panel == panels) {
      panel = 0;
      fetched += bytes_per_turn;
    }
    (tile < taller ? tall_tile : short_tile)(args);
    const int height = least + (tile < taller ? 1 : 0);
    args.a += height * args.a_stride;
    args.c += height * args.c_stride;
    if (args.excesses != nullptr) args.excesses += ceil_div(steps, kStepsPerPrefetch);
  }
}

void multiply_columns(const Microkernel& kernel, TileArgs args, int64_t rows, int64_t columns) {
  for (int64_t left = ceil_div(columns, kPanelColumns); left > 0; left -= kernel.panels) {
    multiply_panels(kernel, args, rows, static_cast<int>(std::min<int64_t>(left, kernel.panels)));
    args.b += kernel.panels * args.panel_stride;
    args.c += kernel.panels * kLineBytes;
  }
}

void release_tiles([[maybe_unused]] const Microkernel& kernel) {
#if defined(__x86_64__)
  if (kernel.isa == Isa::kAmx) asm volatile("tilerelease");
#endif
}

void pack_panels(const StridedRows& source, StridedRows::Inputs inputs, const Block& block,
                 std::byte* panels, int64_t panel_stride) {
  for (int64_t done = 0; done < block.columns; done += kPanelColumns, panels += panel_stride) {
    const int64_t columns = std::min(kPanelColumns, block.columns - done);
    if (columns < kPanelColumns) std::memset(panels, 0, block.rows * kLineBytes);
    source.copy(inputs, {block.first_row, block.rows, block.first_column + done, columns},
                {panels, kLineBytes});
  }
}

}  // namespace quench::cpu
