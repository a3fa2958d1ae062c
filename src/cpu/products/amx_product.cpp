#include "cpu/products/amx_product.h"

#include <cmath>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/products/panels.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {
namespace {

// In bytes of a 2 MB second-level cache: a box's rows, and weights that count as few.
constexpr int64_t kBoxBytes = 512 << 10;
constexpr int64_t kFewWeights = 512 << 10;
constexpr int64_t kMostRows = 1024;
constexpr double kLeastTaskCycles = 30e3;
constexpr int64_t kMostPieces = 4;
// What a step fetches of the next one's weights.
constexpr size_t kMostAhead = 192 << 10;

}  // namespace

struct AmxProduct::Task {
  const Launch& launch;
  std::byte* scratch;
  Box box;
  const std::byte* prepared;
  // What is needed after this task's columns.
  std::span<const std::byte> later;
};

AmxProduct::AmxProduct(const Program& program, const Geometry& geometry, ByteSetup setup,
                       const Bindings& bindings, int threads)
    : setup_(std::move(setup)),
      weights_input_(program.anchor->operands[1].input),
      groups_(groups_of(*program.anchor)),
      columns_(program.space.columns.evaluate(bindings)),
      depth_(round_up(geometry.taps() * (geometry.channels / groups_) * geometry.positions.width(),
                      kChainSpan)),
      parts_(partition(geometry, threads)),
      a_(*program.anchor, geometry, parts_.boxes[0], depth_, 1, setup_.microkernel.isa),
      column_step_(std::clamp<int64_t>(columns_ / groups_, 1, setup_.block_columns)),
      // A group may start within a panel. Rows start in different sets of the cache.
      sums_stride_(((ceil_div(column_step_, kPanelColumns) + (groups_ > 1 ? 1 : 0)) | 1) *
                   kLineBytes),
      epilogue_(program, *setup_.epilogue, bindings, column_step_),
      sums_offset_(round_up(static_cast<int64_t>(epilogue_.scratch_bytes()), kLineBytes)),
      a_offset_(sums_offset_ + setup_.microkernel.rows * sums_stride_),
      scratch_bytes_(a_offset_ + a_.scratch_bytes()) {}

// Of the grids that the threads can form, the one whose part takes the fewest cycles.
AmxProduct::Partition AmxProduct::partition(const Geometry& geometry, int threads) const {
  const Microkernel& kernel = setup_.microkernel;
  const int64_t unit =
      std::max<int64_t>(groups_ > 1 ? columns_ / groups_ : kernel.panels * kPanelColumns, 1);
  const int64_t units = std::max<int64_t>(ceil_div(columns_, unit), 1);
  const auto depth = static_cast<double>(depth_);
  // However few the rows, the weights must be read.
  const int64_t workers =
      useful_threads(static_cast<double>(std::max<int64_t>(geometry.outputs(), kernel.rows)) *
                         static_cast<double>(columns_) * (depth + 256) / 8,
                     threads);
  // A row's share of the input lies in other cores' caches, and its window is gathered.
  auto row_cycles = static_cast<double>(geometry.channels * geometry.positions.width()) / 2;
  for (const Axis& axis : geometry.axes)
    row_cycles *= static_cast<double>(std::min(axis.stride, axis.kernel));
  if (geometry.taps() > 1) row_cycles += depth / 24;
  const double column_cycles = depth / 5;
  const double sum_cycles = depth / 700 + 0.5;
  const auto cycles = [&](int64_t column_parts) {
    const auto rows = static_cast<double>(ceil_div(geometry.outputs(), workers / column_parts));
    const auto columns = static_cast<double>(ceil_div(units, column_parts) * unit);
    return std::ceil(rows / 16) * 16 * columns * sum_cycles + rows * row_cycles +
           columns * column_cycles;
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= std::min(workers, units); ++parts) {
    if (cycles(parts) < cycles(best)) best = parts;
  }
  const int64_t most_rows =
      std::clamp<int64_t>(kBoxBytes / std::max<int64_t>(depth_, 1), 7 * kernel.rows, kMostRows);
  // A core that shares its units with another machine's is up to twice as slow. So a long part is
  // cut into tasks, of which others can take the last.
  const int64_t row_parts = workers / best;
  const int64_t part_units = ceil_div(units, best);
  const int64_t pieces =
      workers == 1 ? 1
                   : std::clamp<int64_t>(static_cast<int64_t>(cycles(best) / kLeastTaskCycles), 1,
                                         kMostPieces);
  if (part_units * unit * depth_ <= kFewWeights) {
    // A box has more than one tile of rows.
    const int64_t most = geometry.outputs() / row_parts / (3 * kernel.rows / 2);
    return {unit, best, true,
            Boxes(geometry, most_rows, row_parts * std::clamp<int64_t>(most, 1, pieces))};
  }
  // Each piece gathers its windows again.
  const int64_t blocks = part_units * unit / (geometry.taps() > 1 ? 128 : 64);
  return {unit, best, false, Boxes(geometry, most_rows, row_parts),
          std::clamp<int64_t>(std::min(blocks, part_units), 1, pieces)};
}

void AmxProduct::run(const Launch& launch) const {
  if (columns_ == 0) return;
  launch.pool.parallel_for(parts_.tasks(), [&](int64_t index, int thread) {
    run_task(launch, index, launch.scratch[thread]);
  });
  release_tiles(setup_.microkernel);
}

std::span<const std::byte> AmxProduct::weights_of(const Launch& launch, int64_t first,
                                                  int64_t end) const {
  first -= first % kPanelColumns;
  return {launch.inputs[weights_input_] + first * depth_,
          static_cast<size_t>(round_up(end - first, kPanelColumns) * depth_)};
}

// Evenly over the sums of that many rows and columns.
AmxProduct::Upcoming AmxProduct::spread(std::span<const std::byte> memory, int64_t rows,
                                        int64_t columns) const {
  // More would wait for the buffers that hold lines in flight.
  constexpr int64_t kMostLines = 32;
  const Microkernel& kernel = setup_.microkernel;
  const int64_t spans = ceil_div(rows, kernel.rows) *
                        ceil_div(columns, kernel.panels * kPanelColumns) * (depth_ / kChainSpan);
  const int64_t lines = std::ssize(memory) / kLineBytes;
  return {memory.data(), lines, std::min(ceil_div(lines, std::max<int64_t>(spans, 1)), kMostLines)};
}

void AmxProduct::run_task(const Launch& launch, int64_t index, std::byte* scratch) const {
  const int64_t boxes = parts_.boxes.count();
  const int64_t part = index / parts_.pieces / boxes;
  const auto [part_start, part_units] =
      even_part(ceil_div(columns_, parts_.unit), parts_.column_parts, part);
  const auto [first_unit, units] = even_part(part_units, parts_.pieces, index % parts_.pieces);
  const int64_t first = (part_start + first_unit) * parts_.unit;
  const int64_t end = std::min(first + units * parts_.unit, columns_);
  const Box box = parts_.boxes[index / parts_.pieces % boxes];
  Task task = {launch, scratch, box, a_.prepare(launch, box, scratch + a_offset_), {}};

  if ((index + 1) % ceil_div(parts_.tasks(), launch.pool.threads()) == 0) {
    // The next step is taken to share out its columns as this one does.
    const size_t share = launch.next_weights.size() / parts_.column_parts;
    task.later = launch.next_weights.subspan(share * part, std::min(share, kMostAhead));
  } else if (!parts_.has_few_weights) {
    const int64_t next = (index + 1) % parts_.pieces != 0 ? end : part_start * parts_.unit;
    task.later =
        weights_of(launch, next, std::min(next + std::min(column_step_, end - first), columns_));
  }
  const int64_t group_columns = columns_ / groups_;
  for (int64_t column = first; column < end; column += group_columns)
    run_group(task, column, std::min(column + group_columns, end));
}

// Tiles have one height, as configuring another is slow. So the last may repeat some rows.
void AmxProduct::run_group(const Task& task, int64_t first, int64_t end) const {
  const Box& box = task.box;
  const int64_t height = ceil_div(box.rows, ceil_div(box.rows, setup_.microkernel.rows));
  const auto rows_from = [&](int64_t row, int64_t count) {
    return a_.rows(task.launch, box, {row, count}, task.prepared, first / (columns_ / groups_),
                   task.scratch + a_offset_);
  };
  const auto block_at = [&](int64_t row, int64_t column) {
    return Block{box.first_row + row, std::min(height, box.rows - row), column,
                 std::min(column_step_, end - column)};
  };
  if (parts_.has_few_weights) {
    Upcoming upcoming = spread(task.later, box.rows, end - first);
    for (int64_t row = 0; row < box.rows; row += height) {
      const int64_t start = std::min(row, box.rows - height);
      const Rows a = rows_from(start, height);
      for (int64_t column = first; column < end; column += column_step_)
        run_tile(task, a, block_at(row, column), row - start, upcoming);
    }
    return;
  }
  const Rows a = rows_from(0, box.rows);
  for (int64_t column = first; column < end; column += column_step_) {
    const int64_t next = std::min(column + column_step_, end);
    Upcoming upcoming = spread(
        next < end ? weights_of(task.launch, next, std::min(next + column_step_, end)) : task.later,
        box.rows, next - column);
    for (int64_t row = 0; row < box.rows; row += height) {
      const int64_t start = std::min(row, box.rows - height);
      run_tile(task, {a.row(start), a.stride}, block_at(row, column), row - start, upcoming);
    }
  }
}

// `a` starts `repeated` rows ahead of the block.
void AmxProduct::run_tile(const Task& task, Rows a, const Block& block, int64_t repeated,
                          Upcoming& upcoming) const {
  const Microkernel& kernel = setup_.microkernel;
  const int64_t first_panel = block.first_column / kPanelColumns;
  const int64_t end_panel = ceil_div(block.first_column + block.columns, kPanelColumns);
  const Rows sums = {task.scratch + sums_offset_, sums_stride_};
  TileArgs args = {.a = a.data,
                   .a_stride = a.stride,
                   .panel_stride = depth_ * kPanelColumns,
                   .depth = depth_,
                   .c_stride = sums.stride};
  for (int64_t panel = first_panel; panel < end_panel; panel += kernel.panels) {
    args.b = task.launch.inputs[weights_input_] + panel * args.panel_stride;
    args.c = sums.data + (panel - first_panel) * kLineBytes;
    if (setup_.derived.size() > 0) args.column_starts = setup_.derived.data() + panel * kLineBytes;
    args.prefetch = upcoming.next;
    args.prefetch_lines = upcoming.lines > 0 ? upcoming.lines_per_span : 0;
    const int64_t fetched = std::min(args.prefetch_lines * depth_ / kChainSpan, upcoming.lines);
    upcoming.next += fetched * kLineBytes;
    upcoming.lines -= fetched;
    kernel.tile(static_cast<int>(block.rows + repeated),
                static_cast<int>(std::min<int64_t>(kernel.panels, end_panel - panel)))(args);
  }
  const int64_t lead = block.first_column % kPanelColumns * int64_t{sizeof(int32_t)};
  epilogue_.run(task.launch, block, {sums.row(repeated) + lead, sums.stride}, task.scratch);
}

}  // namespace quench::cpu
