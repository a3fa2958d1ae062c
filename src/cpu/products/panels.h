// Multiplying blocks of rows by panels: the loop around a microkernel.
#pragma once

#include "cpu/programs/rows.h"
#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

// Tiles of two heights that differ by one: a last tile of a row or two would wait on its sums.
struct RowTiles {
  RowTiles(const Microkernel& kernel, int64_t rows);

  int height(int64_t tile) const { return least + (tile < taller ? 1 : 0); }

  int64_t count;
  int least;
  int64_t taller;
};

// Runs `kernel` down `rows` rows of args.a and args.c, against `panels` <= kernel.panels panels.
// Meanwhile the like amount of weights at `upcoming`, if given, is prefetched.
void multiply_panels(const Microkernel& kernel, TileArgs args, int64_t rows, int panels,
                     const std::byte* upcoming = nullptr);

// The same for all `columns` of the panels at args.b.
void multiply_columns(const Microkernel& kernel, TileArgs args, int64_t rows, int64_t columns);

// Leaves this thread's AMX tiles unconfigured, if `kernel` uses them. The caller's thread may go on
// into ONNX Runtime, which takes any configuration of the same widths for its own, and then faults.
void release_tiles(const Microkernel& kernel);

// Copies floats into panels that lie `panel_stride` bytes apart, and pads the last with zeros.
void pack_panels(const StridedRows& source, StridedRows::Inputs inputs, const Block& block,
                 std::byte* panels, int64_t panel_stride);

}  // namespace quench::cpu
