#include "cpu/direct_convolution.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"

namespace quench::cpu {
namespace {

// In floats: half, and a quarter, of a 32 KB first-level cache.
constexpr int64_t kSmallWeights = 4096;
constexpr int64_t kSmallSums = 2048;
// A multiple of every tile's height.
constexpr int64_t kRowMultiple = 24;

Patches::Form form_for(const Geometry& geometry) {
  using enum Patches::Form;
  // More planes than this would evict each other from the cache.
  constexpr int64_t kMostPlanes = 8;
  const bool is_planar = geometry.channel_step != 1;
  if (is_planar && geometry.channels > kMostPlanes) return kInterleaved;
  if (!geometry.is_padded()) return kInPlace;
  return is_planar && geometry.axes[kWidth].step == 1 ? kPlanar : kInterleaved;
}

// offsets[i * count + j] = offsets[i] + j * step
void add_axis(std::vector<int64_t>& offsets, int64_t count, int64_t step) {
  std::vector<int64_t> longer;
  longer.reserve(offsets.size() * count);
  for (const int64_t offset : offsets) {
    for (int64_t j = 0; j < count; ++j) longer.push_back(offset + j * step);
  }
  offsets = std::move(longer);
}

}  // namespace

DirectConvolution::DirectConvolution(const Program& program, const Geometry& geometry,
                                     DirectSetup setup, const Bindings& bindings, int threads)
    : setup_(std::move(setup)),
      weights_(program.anchor->operands[1], bindings),
      weights_input_(program.anchor->operands[1].input),
      depth_(weights_.rows()),
      columns_(weights_.columns()),
      group_channels_(geometry.channels / setup_.groups),
      parts_(partition(geometry, threads)),
      patches_(geometry, parts_.boxes[0].count, form_for(geometry)),
      epilogue_(program, *setup_.epilogue, bindings, parts_.widest),
      depth_step_(ceil_div(std::max<int64_t>(depth_, 1),
                           ceil_div(std::max<int64_t>(depth_, 1), setup_.block_depth))),
      row_step_(parts_.boxes[0].rows),
      sums_stride_(round_up(parts_.widest, setup_.kernel.lanes)) {
  list_offsets(geometry);
  if (parts_.are_weights_small)
    row_step_ = std::min(row_step_, round_up(kSmallSums / sums_stride_ + 1, kRowMultiple));
  // Each row of sums starts in another cache set than the last.
  if (!parts_.are_weights_small)
    sums_stride_ = (ceil_div(sums_stride_, kPanelColumns) | 1) * kPanelColumns;
  // A group's vectors may start and end within its neighbours.
  const int64_t group_floats = setup_.groups > 1 ? parts_.unit + 2 * kPanelColumns : 0;
  sums_offset_ = epilogue_.scratch_bytes();
  patches_offset_ =
      sums_offset_ +
      round_up(row_step_ * (sums_stride_ + group_floats), kPanelColumns) * sizeof(float);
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
  const int64_t block_columns = std::max(setup_.block_columns, kSmallWeights / (depth_ + 1));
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
    const int64_t rows = std::min(row_step_, box.rows - row);
    IndexedProduct product = {.a = origin,
                              .row_offsets = &row_offsets_[row],
                              .rows = rows,
                              .first_column = first,
                              .columns = columns,
                              .c = sums,
                              .c_stride = sums_stride_};
    if (setup_.groups == 1) multiply(launch, product, scratch);
    for (int64_t i = 0; setup_.groups > 1 && i < units; ++i) {
      const int64_t column = first + i * parts_.unit;
      const int64_t lead = column % setup_.kernel.lanes;
      product.a = origin + (first_unit + i) * group_channels_ * patches_.channel_step();
      product.first_column = column - lead;
      product.columns = lead + parts_.unit;
      const bool is_aligned = parts_.unit % setup_.kernel.lanes == 0;
      product.c = sums + (is_aligned ? i * parts_.unit : row_step_ * sums_stride_);
      product.c_stride = is_aligned ? sums_stride_ : round_up(product.columns, setup_.kernel.lanes);
      multiply(launch, product, scratch);
      for (int64_t j = 0; !is_aligned && j < rows; ++j) {
        std::copy_n(product.c + j * product.c_stride + lead, parts_.unit,
                    sums + j * sums_stride_ + i * parts_.unit);
      }
    }
    epilogue_.run(launch, {box.first_row + row, rows, first, columns},
                  {scratch + sums_offset_, sums_stride_ * int64_t{sizeof(float)}}, scratch);
  }
}

// Over all of K, a block at a time.
void DirectConvolution::multiply(const Launch& launch, IndexedProduct product,
                                 std::byte* scratch) const {
  const int64_t first_panel = product.first_column / kPanelColumns;
  product.first_column %= kPanelColumns;
  product.prefetches = setup_.is_packed && !parts_.are_weights_small;
  int64_t first_k = 0;
  do {
    product.depth = std::min(depth_step_, depth_ - first_k);
    product.depth_offsets = depth_offsets_.data() + first_k;
    product.accumulate = first_k > 0;
    product.panel_stride = (setup_.is_packed ? depth_ : product.depth) * kPanelColumns;
    if (setup_.is_packed) {
      product.b = reinterpret_cast<const float*>(launch.inputs[weights_input_]) +
                  first_panel * product.panel_stride + first_k * kPanelColumns;
      product.upcoming = product.b + product.depth * kPanelColumns;
    } else {
      const Block block = {first_k, product.depth, first_panel * kPanelColumns,
                           product.first_column + product.columns};
      pack_panels(weights_, launch.inputs, block, scratch + panels_offset_,
                  product.depth * kLineBytes);
      product.b = reinterpret_cast<const float*>(scratch + panels_offset_);
    }
    setup_.kernel.multiply(product);
    first_k += depth_step_;
  } while (first_k < depth_);
}

}  // namespace quench::cpu
