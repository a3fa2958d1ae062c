#include "cpu/windows/winograd.h"

#include <algorithm>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/products/panels.h"

namespace quench::cpu {
namespace {

constexpr int kHeight = kWidth - 1;
constexpr int64_t kFloat = sizeof(float);
// Half of a 32 KB first-level cache.
constexpr int64_t kLinesPerPass = 256;

Geometry in_tiles(Geometry geometry, int64_t m) {
  for (const int i : {kHeight, kWidth}) {
    Axis& axis = geometry.axes[i];
    axis.kernel = m + 2;
    axis.stride = m;
    axis.outputs = ceil_div(axis.outputs, m);
  }
  return geometry;
}

// An odd number of cache lines, so that things this far apart fall in different sets.
int64_t spread(int64_t floats) { return (ceil_div(floats, kPanelColumns) | 1) * kPanelColumns; }

// With few tiles, threads share the columns instead, and each transforms all the inputs.
int64_t count_column_tasks(const Geometry& tiles, int64_t columns, const WinogradSetup& setup,
                           int threads) {
  const int64_t boxes = Boxes(tiles, setup.block_tiles, 1).count();
  if (boxes % threads == 0 || boxes >= 2 * int64_t{threads}) return 1;
  return std::clamp<int64_t>(columns / setup.block_columns, 1, threads);
}

}  // namespace

std::shared_ptr<const Tensor> WinogradWeights::get(const Tensor& panels, Isa isa, int64_t m) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<const Tensor>& entry = made_[{panels.data(), panels.shape(), m}];
  if (std::shared_ptr<const Tensor> made = entry.lock()) return made;
  const int64_t count = panels.shape()[0];
  const int64_t panel = panels.shape()[1] / 9 * kPanelColumns;
  auto points = std::make_shared<Tensor>(DType::kF32, Extents{m + 2, m + 2, count, panel});
  for (int64_t i = 0; i < count; ++i) {
    winograd_transforms(isa, m).weights(
        {&panels.elements<float>()[i * 9 * panel], 3 * panel, panel},
        {&points->mutable_elements<float>()[i * panel], (m + 2) * count * panel, count * panel},
        panel);
  }
  entry = points;
  return points;
}

WinogradConvolution::WinogradConvolution(const Program& program, const Geometry& geometry,
                                         WinogradSetup setup, std::unique_ptr<BoundKernel> direct,
                                         const Bindings& bindings, int threads)
    : setup_(std::move(setup)),
      direct_(std::move(direct)),
      geometry_(geometry),
      tiles_(in_tiles(geometry, setup_.m)),
      side_(setup_.m + 2),
      columns_(program.space.columns.evaluate(bindings)),
      column_tasks_(count_column_tasks(tiles_, columns_, setup_, threads)),
      boxes_(tiles_, setup_.block_tiles, column_tasks_ % threads == 0 ? 1 : threads),
      patches_(tiles_, boxes_[0].count, Patches::Form::kInterleaved),
      epilogue_(program, *setup_.epilogue, bindings, std::min(setup_.block_columns, columns_)),
      inputs_stride_(spread(geometry.channels)),
      inputs_plane_(spread(boxes_[0].rows * inputs_stride_)),
      sums_stride_(std::min(setup_.block_columns, round_up(columns_, kPanelColumns))),
      sums_plane_(spread(boxes_[0].rows * sums_stride_)),
      inputs_offset_(epilogue_.scratch_bytes()),
      sums_offset_(inputs_offset_ + side_ * side_ * inputs_plane_ * kFloat),
      patches_offset_(sums_offset_ + side_ * side_ * sums_plane_ * kFloat),
      scratch_bytes_(patches_offset_ + std::max<size_t>(patches_.scratch_bytes(),
                                                        boxes_[0].count[kWidth] * setup_.m *
                                                            setup_.m * sums_stride_ * kFloat)) {}

void WinogradConvolution::run(const Launch& launch) const {
  std::atomic<bool> is_finite = true;
  launch.pool.parallel_for(boxes_.count() * column_tasks_, [&](int64_t index, int thread) {
    if (!run_task(launch, index, launch.scratch[thread])) is_finite = false;
  });
  if (!is_finite) direct_->run(launch);
}

bool WinogradConvolution::run_task(const Launch& launch, int64_t index, std::byte* scratch) const {
  const Box box = boxes_[index / column_tasks_];
  const auto [first, panels] =
      even_part(ceil_div(columns_, kPanelColumns), column_tasks_, index % column_tasks_);
  transform_inputs(launch, box, scratch);
  const int64_t step = sums_stride_ / kPanelColumns;
  for (int64_t panel = first; panel < first + panels; panel += step) {
    const int64_t count = std::min(step, first + panels - panel);
    const int64_t column = panel * kPanelColumns;
    multiply(box.rows, panel, count, scratch);
    if (!finish(launch, box, column, std::min(count * kPanelColumns, columns_ - column), scratch))
      return false;
  }
  return true;
}

void WinogradConvolution::transform_inputs(const Launch& launch, const Box& box,
                                           std::byte* scratch) const {
  const float* origin = patches_.fetch(launch, box, scratch + patches_offset_);
  Square<float> to = {reinterpret_cast<float*>(scratch + inputs_offset_), side_ * inputs_plane_,
                      inputs_plane_};
  for (int64_t n = 0; n < box.count[0]; ++n) {
    for (int64_t y = 0; y < box.count[kHeight]; ++y) {
      Square<const float> from = {
          origin + n * patches_.output_step(0) + y * patches_.output_step(kHeight),
          patches_.tap_step(kHeight), patches_.tap_step(kWidth)};
      for (int64_t x = 0; x < box.count[kWidth]; ++x) {
        setup_.transforms.inputs(from, to, geometry_.channels);
        from.data += patches_.output_step(kWidth);
        to.data += inputs_stride_;
      }
    }
  }
}

void WinogradConvolution::multiply(int64_t tiles, int64_t first_panel, int64_t panels,
                                   std::byte* scratch) const {
  const Microkernel& kernel = setup_.microkernel;
  const int64_t depth = geometry_.channels;
  const int64_t depth_step = ceil_div(depth, ceil_div(depth, kLinesPerPass));
  const int64_t points = side_ * side_;
  const int64_t all_panels = ceil_div(columns_, kPanelColumns);
  const auto weights_at = [&](int64_t point, int64_t panel, int64_t k) {
    return setup_.weights->data() +
           ((point * all_panels + first_panel + panel) * depth + k) * kLineBytes;
  };
  TileArgs args = {.a_stride = inputs_stride_ * kFloat,
                   .panel_stride = depth * kLineBytes,
                   .c_stride = sums_stride_ * kFloat};
  for (int64_t point = 0; point < points; ++point) {
    for (int64_t panel = 0; panel < panels; panel += kernel.panels) {
      const auto count = static_cast<int>(std::min<int64_t>(kernel.panels, panels - panel));
      args.c = scratch + sums_offset_ + point * sums_plane_ * kFloat + panel * kLineBytes;
      for (int64_t k = 0; k < depth; k += depth_step) {
        args.a = scratch + inputs_offset_ + (point * inputs_plane_ + k) * kFloat;
        args.b = weights_at(point, panel, k);
        args.depth = std::min(depth_step, depth - k);
        args.accumulate = k > 0;
        const std::byte* next = k + depth_step < depth   ? weights_at(point, panel, k + depth_step)
                                : panel + count < panels ? weights_at(point, panel + count, 0)
                                : point + 1 < points     ? weights_at(point + 1, 0, 0)
                                                         : nullptr;
        multiply_panels(kernel, args, tiles, count, next);
      }
    }
  }
}

bool WinogradConvolution::finish(const Launch& launch, const Box& box, int64_t first_column,
                                 int64_t columns, std::byte* scratch) const {
  const int64_t m = setup_.m;
  const int64_t height = geometry_.axes[kHeight].outputs;
  const int64_t width = geometry_.axes[kWidth].outputs;
  const int64_t left = box.first[kWidth] * m;
  const int64_t length = std::min(box.count[kWidth] * m, width - left);
  const Rows lines = {scratch + patches_offset_, box.count[kWidth] * m * sums_stride_ * kFloat};
  Square<const float> from = {reinterpret_cast<const float*>(scratch + sums_offset_),
                              side_ * sums_plane_, sums_plane_};
  for (int64_t n = box.first[0]; n < box.first[0] + box.count[0]; ++n) {
    for (int64_t y = box.first[kHeight]; y < box.first[kHeight] + box.count[kHeight]; ++y) {
      Square<float> to = {lines.row<float>(0), lines.stride / kFloat, sums_stride_};
      for (int64_t x = 0; x < box.count[kWidth]; ++x) {
        if (!setup_.transforms.outputs(from, to, columns)) return false;
        from.data += sums_stride_;
        to.data += m * sums_stride_;
      }
      for (int64_t i = 0; i < std::min(m, height - y * m); ++i) {
        epilogue_.run(launch,
                      {(n * height + y * m + i) * width + left, length, first_column, columns},
                      {lines.row(i), sums_stride_ * kFloat}, scratch);
      }
    }
  }
  return true;
}

}  // namespace quench::cpu
