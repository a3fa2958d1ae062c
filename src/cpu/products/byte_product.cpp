#include "cpu/products/byte_product.h"

#include <utility>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/products/panels.h"
#include "cpu/tiles/tile_template.h"
#include "cpu/tiles/words.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {
namespace {

// Half of a 32 KB first-level cache holds a panel that is cut to this.
constexpr int64_t kMostDepth = 1024;
constexpr int64_t kWordDepth = kMostDepth / 2;
// In bytes, a quarter of a 512 KB second-level cache.
constexpr int64_t kCachedBytes = 1 << 17;
// A task has this many tiles at least, for which it is worth fetching weights; and at most.
constexpr int64_t kLeastTiles = 11;
constexpr int64_t kMostRows = 264;
// Words are faster once one in so many quarters has no chain.
constexpr int64_t kQuartersPerLack = 4;

int64_t step_through(int64_t depth) {
  depth = std::max<int64_t>(depth, 1);
  return round_up(ceil_div(depth, ceil_div(depth, kMostDepth)), kChainSpan);
}

}  // namespace

ByteProduct::ByteProduct(const Program& program, const Geometry& geometry, ByteSetup setup,
                         const Bindings& bindings, int threads)
    : setup_(std::move(setup)),
      weights_input_(program.anchor->operands[1].input),
      zero_point_(zero_point_of(*program.anchor)),
      groups_(groups_of(*program.anchor)),
      columns_(program.space.columns.evaluate(bindings)),
      word_depth_(round_up(geometry.taps() * (geometry.channels / groups_), 4)),
      depth_(padded(word_depth_)),
      spans_(ceil_div(depth_, kChainSpan)),
      depth_step_(step_through(depth_)),
      parts_(partition(geometry, threads)),
      a_(*program.anchor, geometry, parts_.boxes[0], depth_, is_measured() ? kChainSpan : 1,
         setup_.microkernel.isa),
      column_step_(std::clamp<int64_t>(columns_ / groups_, 1, setup_.block_columns)),
      sums_stride_(
          round_up(column_step_, setup_.prefers_words ? kPanelColumns / 2 : kPanelColumns) *
          int64_t{sizeof(int32_t)}),
      epilogue_(program, *setup_.epilogue, bindings, column_step_) {
  // A group may start within a panel.
  if (groups_ > 1) sums_stride_ = round_up(sums_stride_, kLineBytes) + kLineBytes;
  // Each row of sums starts in another cache set than the last, unless they are few.
  if (sums_stride_ > 2 * kLineBytes) sums_stride_ = round_up(sums_stride_, kLineBytes) | kLineBytes;
  scratch_bytes_ = epilogue_.scratch_bytes();
  const auto reserve = [&](int64_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, kLineBytes));
  };
  const int64_t rows = parts_.boxes[0].rows;
  const int64_t tiles = is_measured() ? ceil_div(rows, setup_.microkernel.rows) : 0;
  sums_offset_ = reserve(rows * sums_stride_);
  a_offset_ = reserve(static_cast<int64_t>(a_.scratch_bytes()));
  measures_offset_ = reserve(tiles * spans_ * int64_t{sizeof(SpanMeasures)});
  excesses_offset_ = reserve(tiles * spans_ * int64_t{sizeof(uint32_t)});
  starts_offset_ = reserve(depth_step_ / kChainSpan * kStartsPerSpan * kLineBytes);
  word_rows_offset_ = reserve(has_chains() ? 2 * rows * depth_ : 0);
  word_panel_offset_ = reserve(2 * kWordDepth * kPanelColumns);
}

int64_t ByteProduct::padded(int64_t depth) const {
  if (!setup_.prefers_words || depth == 0) return round_up(depth, setup_.microkernel.depth_unit);
  return std::max(depth, kLeastWordDepth);
}

bool ByteProduct::are_weights_small() const { return depth_ * columns_ <= kCachedBytes; }

int64_t ByteProduct::most_rows() const {
  if (setup_.block_rows > 0) return setup_.block_rows;
  const int64_t least = std::min(kLeastTiles * setup_.microkernel.rows, kMostRows);
  // Few columns leave room for more rows of sums.
  const int64_t wanted = are_weights_small()
                             ? 2 * least * setup_.block_columns / std::max<int64_t>(columns_, 1)
                             : kCachedBytes * 2 / depth_;
  return std::clamp(wanted, least, kMostRows);
}

// Where weights outnumber activations they are split among the threads, so that each reads only its
// own.
ByteProduct::Partition ByteProduct::partition(const Geometry& geometry, int threads) const {
  const int64_t unit = std::max<int64_t>(
      groups_ > 1 ? columns_ / groups_ : setup_.microkernel.panels * kPanelColumns, 1);
  const int64_t rows = geometry.outputs();
  const int64_t workers = useful_threads(
      static_cast<double>(rows) * static_cast<double>(depth_ * columns_) / 2, threads);
  const bool splits_columns = rows < columns_ || rows < workers * setup_.microkernel.rows;
  const int64_t blocks =
      splits_columns ? std::clamp<int64_t>(ceil_div(columns_, unit), 1, workers) : 1;
  return {unit, blocks, Boxes(geometry, most_rows(), ceil_div(workers, blocks))};
}

void ByteProduct::run(const Launch& launch) const {
  if (columns_ == 0) return;
  launch.pool.parallel_for(
      parts_.boxes.count() * parts_.column_blocks,
      [&](int64_t index, int thread) { run_task(launch, index, launch.scratch[thread]); });
}

void ByteProduct::run_task(const Launch& launch, int64_t index, std::byte* scratch) const {
  const Box box = parts_.boxes[index / parts_.column_blocks];
  const auto [first_unit, units] = even_part(ceil_div(columns_, parts_.unit), parts_.column_blocks,
                                             index % parts_.column_blocks);
  const int64_t first = first_unit * parts_.unit;
  const int64_t end = std::min(first + units * parts_.unit, columns_);
  const int64_t group_columns = columns_ / groups_;
  const std::byte* prepared = a_.prepare(launch, box, scratch + a_offset_);
  // Small weights come from memory only for the first rows.
  const int64_t share =
      ceil_div(parts_.boxes.count() * parts_.column_blocks, launch.pool.threads());
  Work work = {.prefetches = !are_weights_small() || index % share == 0};
  for (int64_t column = first; column < end;) {
    const int64_t group = column / group_columns;
    const int64_t group_end = std::min((group + 1) * group_columns, end);
    work.a = a_.rows(launch, box, {0, box.rows}, prepared, group, scratch + a_offset_);
    work.block = {box.first_row, box.rows, column, 0};
    make_ready(work, scratch);
    for (; column < group_end; column += work.block.columns) {
      work.block = {box.first_row, box.rows, column, std::min(column_step_, group_end - column)};
      const int64_t next = column + work.block.columns;
      work.next_panel = (next < end ? next : first) / kPanelColumns;
      work.has_words ? multiply_as_words(launch, work, scratch) : multiply(launch, work, scratch);
      const int64_t lead = column % kPanelColumns * int64_t{sizeof(int32_t)};
      epilogue_.run(launch, work.block, {scratch + sums_offset_ + lead, sums_stride_}, scratch);
    }
  }
}

// The first panel stands for all. A few rows would not repay widening it.
bool ByteProduct::lacks_most_chains(const Block& block, std::byte* scratch) const {
  if (block.rows < setup_.microkernel.rows) return false;
  compare(block.rows, block.first_column / kPanelColumns, 0, depth_, scratch);
  const int64_t tiles = ceil_div(block.rows, setup_.microkernel.rows);
  const auto* excesses = reinterpret_cast<const uint32_t*>(scratch + excesses_offset_);
  int64_t lacking = 0;
  for (const uint32_t excess : std::span(excesses, tiles * spans_)) {
    for (const Measure quarter : kQuarters)
      lacking += (excess & lacks_chains(quarter)) != 0 ? 1 : 0;
  }
  return lacking * kQuartersPerLack > tiles * depth_ / (kChainSpan / 4);
}

void ByteProduct::make_ready(Work& work, std::byte* scratch) const {
  const int64_t rows = work.block.rows;
  if (is_measured()) measure(work.a, rows, scratch);
  work.has_words = is_measured() ? lacks_most_chains(work.block, scratch) : setup_.prefers_words;
  if (!work.has_words) return;
  const Rows words = {scratch + word_rows_offset_, 2 * depth_};
  widen_rows(work.a, rows, depth_, zero_point_, words);
  work.a = words;
}

void ByteProduct::measure(Rows a, int64_t rows, std::byte* scratch) const {
  const RowTiles tiles(setup_.microkernel, rows);
  auto* measures = reinterpret_cast<SpanMeasures*>(scratch + measures_offset_);
  for (int64_t tile = 0; tile < tiles.count; ++tile, measures += spans_) {
    measure_spans(a, tiles.height(tile), zero_point_, {measures, static_cast<size_t>(spans_)});
    a.data = a.row(tiles.height(tile));
  }
}

void ByteProduct::multiply(const Launch& launch, const Work& work, std::byte* scratch) const {
  const Microkernel& kernel = setup_.microkernel;
  const int64_t first_panel = work.block.first_column / kPanelColumns;
  const int64_t end_panel = ceil_div(work.block.first_column + work.block.columns, kPanelColumns);
  TileArgs args = {.a_stride = work.a.stride,
                   .panel_stride = spans_ * kChainSpan * kPanelColumns,
                   .c_stride = sums_stride_,
                   .zero_point = static_cast<int16_t>(zero_point_)};
  const auto weights_at = [&](int64_t panel, int64_t k) {
    return launch.inputs[weights_input_] + panel * args.panel_stride + k * kPanelColumns;
  };
  int64_t first_k = 0;
  do {
    args.a = work.a.data + first_k;
    args.depth = std::min(depth_step_, depth_ - first_k);
    args.accumulate = first_k > 0;
    const int64_t next_k = first_k + args.depth;
    for (int64_t panel = first_panel; panel < end_panel; panel += kernel.panels) {
      const auto count = static_cast<int>(std::min<int64_t>(kernel.panels, end_panel - panel));
      args.b = weights_at(panel, first_k);
      args.c = scratch + sums_offset_ + (panel - first_panel) * kLineBytes;
      if (is_measured()) {
        choose_chains(args, work.block.rows, panel, first_k, scratch);
      } else {
        args.column_starts = setup_.derived.data() + panel * kLineBytes;
      }
      const std::byte* upcoming = panel + count < end_panel ? weights_at(panel + count, first_k)
                                  : next_k < depth_         ? weights_at(first_panel, next_k)
                                                            : weights_at(work.next_panel, 0);
      multiply_panels(kernel, args, work.block.rows, count, work.prefetches ? upcoming : nullptr);
    }
    first_k = next_k;
  } while (first_k < depth_);
}

void ByteProduct::multiply_as_words(const Launch& launch, const Work& work,
                                    std::byte* scratch) const {
  const int64_t first = work.block.first_column / kPanelColumns * kPanelColumns;
  const int64_t end = work.block.first_column + work.block.columns;
  for (int64_t column = first; column < end; column += kPanelColumns) {
    int64_t k = 0;
    do {
      const int64_t depth = std::min(kWordDepth, word_depth_ - k);
      widen_panel(launch.inputs[weights_input_] + column * spans_ * kChainSpan + k * kPanelColumns,
                  depth, scratch + word_panel_offset_);
      multiply_words({.a = work.a.data + 2 * k,
                      .a_stride = work.a.stride,
                      .b = scratch + word_panel_offset_,
                      .depth = 2 * depth,
                      .c = scratch + sums_offset_ + (column - first) * sizeof(int32_t),
                      .c_stride = sums_stride_,
                      .accumulate = k > 0},
                     work.block.rows, end - column <= kPanelColumns / 2);
      k += depth;
    } while (k < word_depth_);
  }
}

// Finds the excesses of each tile of the rows, in each span of that part of K.
uint32_t ByteProduct::compare(int64_t rows, int64_t panel, int64_t first_k, int64_t depth,
                              std::byte* scratch) const {
  const int64_t first_span = first_k / kChainSpan;
  const std::span limits(
      reinterpret_cast<const SpanMeasures*>(setup_.derived.data()) + panel * spans_ + first_span,
      ceil_div(depth, kChainSpan));
  // The next panel's.
  prefetch_lines(reinterpret_cast<const std::byte*>(limits.data() + spans_),
                 ceil_div(static_cast<int64_t>(limits.size_bytes()), kLineBytes));
  return find_excesses(
      reinterpret_cast<const SpanMeasures*>(scratch + measures_offset_) + first_span,
      ceil_div(rows, setup_.microkernel.rows), spans_, limits,
      reinterpret_cast<uint32_t*>(scratch + excesses_offset_));
}

void ByteProduct::choose_chains(TileArgs& args, int64_t rows, int64_t panel, int64_t first_k,
                                std::byte* scratch) const {
  const uint32_t any_excess = compare(rows, panel, first_k, args.depth, scratch);
  args.excesses = reinterpret_cast<const uint32_t*>(scratch + excesses_offset_);
  if (zero_point_ == 0) return;
  auto* starts = reinterpret_cast<int16_t*>(scratch + starts_offset_);
  start_chains(args.b, ceil_div(args.depth, kChainSpan), zero_point_, any_excess, starts);
  args.chain_starts = starts;
}

}  // namespace quench::cpu
