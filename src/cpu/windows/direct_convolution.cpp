#include "cpu/windows/direct_convolution.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/products/panels.h"

namespace quench::cpu {
namespace {

// In floats: a third of a 512 KB second-level cache, and most of a 32 KB first-level one.
constexpr int64_t kSmallWeights = 40000;
constexpr int64_t kSmallBlock = 6144;
// A multiple of every tile's height.
constexpr int64_t kRowMultiple = 24;

Patches::Form form_for(const Geometry& geometry) {
  using enum Patches::Form;
  // More planes than this would evict each other from the cache.
  constexpr int64_t kMostPlanes = 8;
  if (geometry.is_planar() && geometry.channels > kMostPlanes) return kInterleaved;
  if (!geometry.is_padded()) return kInPlace;
  return geometry.is_planar() && geometry.axes[kWidth].step == 1 ? kPlanar : kInterleaved;
}

}  // namespace

DirectConvolution::DirectConvolution(const StepDefinition& step, const Geometry& geometry,
                                     DirectSetup setup, const Bindings& bindings, int threads)
    : setup_(std::move(setup)),
      weights_(step.program.anchor->operands[1], bindings),
      weights_input_(step.program.anchor->operands[1].input),
      depth_(weights_.rows()),
      columns_(weights_.columns()),
      group_channels_(geometry.channels / setup_.groups),
      parts_(partition(geometry, threads)),
      patches_(geometry, parts_.boxes[0].count, form_for(geometry)),
      epilogue_(step.program, *setup_.epilogue, bindings, parts_.widest),
      simple_epilogue_(SimpleEpilogue::of(step, bindings)),
      depth_step_(std::max<int64_t>(depth_, 1)),
      row_step_(parts_.boxes[0].rows),
      sums_stride_(round_up(parts_.widest, setup_.kernel.lanes)) {
  list_offsets(geometry);
  if (parts_.are_weights_small) {
    const int64_t per_row = std::max(sums_stride_, group_channels_);
    row_step_ = std::min(row_step_, round_up(kSmallBlock / per_row + 1, kRowMultiple));
  } else {
    // A row or two use each weight too seldom for it to matter where it waits.
    if (row_step_ > 2 || !setup_.is_packed)
      depth_step_ = ceil_div(depth_step_, ceil_div(depth_step_, setup_.block_depth));
    // Each row of sums starts in another cache set than the last.
    sums_stride_ = (ceil_div(sums_stride_, kPanelColumns) | 1) * kPanelColumns;
  }
  // A group's vectors may start and end within its neighbours.
  const bool is_ragged = setup_.groups > 1 && parts_.unit % setup_.kernel.lanes != 0;
  if (is_ragged) {
    simple_epilogue_.reset();
    sums_stride_ += round_up(parts_.unit + kPanelColumns, kPanelColumns);
  }
  sums_offset_ = epilogue_.scratch_bytes();
  patches_offset_ =
      sums_offset_ + round_up(row_step_ * sums_stride_, kPanelColumns) * sizeof(float);
  panels_offset_ = patches_offset_ + patches_.scratch_bytes();
  const int64_t panels = setup_.is_packed ? 0 : parts_.widest / kPanelColumns + 2;
  scratch_bytes_ = panels_offset_ + panels * depth_step_ * kLineBytes;
}

// Large weights are split among the threads, so that each reads only its own.
DirectConvolution::Partition DirectConvolution::partition(const Geometry& geometry,
                                                          int threads) const {
  const int64_t unit = std::max<int64_t>(
      setup_.groups > 1 ? columns_ / setup_.groups : std::max(setup_.kernel.columns, kPanelColumns),
      1);
  const int64_t units = std::max<int64_t>(ceil_div(columns_, unit), 1);
  const int64_t rows = geometry.outputs();
  const int64_t workers =
      useful_threads(static_cast<double>(rows) * static_cast<double>(depth_ * columns_), threads);
  const bool are_all_small = depth_ * columns_ <= kSmallWeights;
  const int64_t block_columns = are_all_small ? units * unit : setup_.block_columns;
  int64_t blocks = ceil_div(units, std::max<int64_t>(block_columns / unit, 1));
  if (rows < columns_) blocks = std::min(round_up(blocks, workers), units);
  const int64_t widest = std::clamp<int64_t>(columns_, 1, ceil_div(units, blocks) * unit);
  const bool is_small = setup_.is_packed && depth_ * widest <= kSmallWeights;
  return {
      unit, blocks, widest, is_small,
      Boxes(geometry, setup_.block_rows * (is_small ? 4 : 1), blocks % workers == 0 ? 1 : workers)};
}

void DirectConvolution::list_offsets(const Geometry& geometry) {
  row_offsets_ = depth_offsets_ = {0};
  for (int i = 0; i < kAxes; ++i) {
    add_axis(row_offsets_, parts_.boxes[0].count[i], patches_.output_step(i));
    add_axis(depth_offsets_, depth_ > 0 ? geometry.axes[i].kernel : 0, patches_.tap_step(i));
  }
  add_axis(depth_offsets_, group_channels_, patches_.channel_step());
}

void DirectConvolution::run(const Launch& launch) const {
  if (columns_ == 0) return;
  launch.pool.parallel_for(
      parts_.boxes.count() * parts_.column_blocks,
      [&](int64_t index, int thread) { run_task(launch, index, launch.scratch[thread]); });
}

void DirectConvolution::run_task(const Launch& launch, int64_t index, std::byte* scratch) const {
  const Box box = parts_.boxes[index / parts_.column_blocks];
  const auto [first_unit, units] = even_part(ceil_div(columns_, parts_.unit), parts_.column_blocks,
                                             index % parts_.column_blocks);
  const int64_t first = first_unit * parts_.unit;
  const int64_t columns = std::min(units * parts_.unit, columns_ - first);
  const float* origin = patches_.fetch(launch, box, scratch + patches_offset_);
  auto* sums = reinterpret_cast<float*>(scratch + sums_offset_);

  for (int64_t row = 0; row < box.rows; row += row_step_) {
    const Block block = {box.first_row + row, std::min(row_step_, box.rows - row), first, columns};
    const IndexedProduct product = {
        .a = origin,
        .row_offsets = &row_offsets_[row],
        .rows = block.rows,
        .first_column = first,
        .columns = simple_epilogue_ || setup_.groups > 1 ? columns
                                                         : round_up(columns, setup_.kernel.lanes),
        .finish = simple_epilogue_ ? simple_epilogue_->from(launch, block.first_row, first)
                                   : Finish{{sums, sums_stride_}}};
    if (setup_.groups == 1) {
      multiply(launch, product, sums, scratch);
    } else {
      multiply_groups(launch, product, scratch);
    }
    if (simple_epilogue_) continue;
    epilogue_.run(launch, block, {scratch + sums_offset_, sums_stride_ * int64_t{sizeof(float)}},
                  scratch);
  }
}

// A group that does not fill whole vectors is summed at the end of the rows, and then moved.
void DirectConvolution::multiply_groups(const Launch& launch, const IndexedProduct& all,
                                        std::byte* scratch) const {
  const int64_t width = parts_.unit;
  auto* sums = reinterpret_cast<float*>(scratch + sums_offset_);
  const auto rows_at = [&](float* first) {
    return Rows{reinterpret_cast<std::byte*>(first), sums_stride_ * int64_t{sizeof(float)}};
  };
  for (int64_t done = 0; done < all.columns; done += width) {
    IndexedProduct group = all;
    group.a += (all.first_column + done) / width * group_channels_ * patches_.channel_step();
    group.first_column += done;
    group.columns = width;
    group.finish = all.finish.from(0, done);
    if (width % setup_.kernel.lanes == 0) {
      multiply(launch, group, sums + done, scratch);
      continue;
    }
    const int64_t lead = group.first_column % setup_.kernel.lanes;
    group.first_column -= lead;
    group.columns = round_up(lead + width, setup_.kernel.lanes);
    group.finish.out.data = sums + sums_stride_ - group.columns;
    multiply(launch, group, group.finish.out.data, scratch);
    copy_block(rows_at(group.finish.out.at(0, lead)), all.rows, width, sizeof(float),
               rows_at(sums + done));
  }
}

// Over all of K, a block at a time.
void DirectConvolution::multiply(const Launch& launch, IndexedProduct product, float* partial_sums,
                                 std::byte* scratch) const {
  const Finish finish = product.finish;
  const int64_t first_panel = product.first_column / kPanelColumns;
  product.first_column %= kPanelColumns;
  // Small weights come from memory only for the first rows.
  product.prefetches =
      setup_.is_packed && (!parts_.are_weights_small || product.row_offsets == row_offsets_.data());
  int64_t first_k = 0;
  do {
    product.depth = std::min(depth_step_, depth_ - first_k);
    product.depth_offsets = depth_offsets_.data() + first_k;
    product.start = {first_k > 0 ? partial_sums : nullptr, sums_stride_};
    product.finish = first_k + depth_step_ < depth_ ? Finish{{partial_sums, sums_stride_}} : finish;
    product.panel_stride = (setup_.is_packed ? depth_ : product.depth) * kPanelColumns;
    if (setup_.is_packed) {
      product.b = reinterpret_cast<const float*>(launch.inputs[weights_input_]) +
                  first_panel * product.panel_stride + first_k * kPanelColumns;
      product.upcoming = product.b + product.depth * kPanelColumns;
    } else {
      const Block block = {
          first_k, product.depth, first_panel * kPanelColumns,
          std::min(product.first_column + product.columns, columns_ - first_panel * kPanelColumns)};
      pack_panels(weights_, launch.inputs, block, scratch + panels_offset_,
                  product.depth * kLineBytes);
      product.b = reinterpret_cast<const float*>(scratch + panels_offset_);
    }
    setup_.kernel.multiply(product);
    first_k += depth_step_;
  } while (first_k < depth_);
}

}  // namespace quench::cpu
