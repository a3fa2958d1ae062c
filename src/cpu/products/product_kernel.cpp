#include "cpu/products/product_kernel.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/products/panels.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {
namespace {

// These rows, cut to a block along K, fit the second-level cache beside their sums.
constexpr int64_t kMostRowsPerTask = 264;
// Less than this is done before another thread could start.
constexpr int64_t kLeastMacsPerTask = 1 << 16;

// Each row of sums starts in another cache set than the last.
int64_t sums_stride(int64_t columns) { return (columns / kPanelColumns | 1) * kLineBytes; }

}  // namespace

ProductKernel::ProductKernel(const Program& program, ProductSetup setup, const Bindings& bindings,
                             int threads)
    : setup_(std::move(setup)),
      is_float_(setup_.microkernel.arithmetic == Arithmetic::kFloat),
      weights_input_(program.anchor->operands[1].input),
      stored_depth_(
          panel_depth(program.anchor->operands[1].dtype,
                      program.anchor->operands[0].access.shape.back().evaluate(bindings))),
      a_(program.anchor->operands[0], bindings),
      b_(program.anchor->operands[1], bindings),
      batches_(product(std::span(program.anchor->operands[1].access.shape)
                           .first(program.anchor->operands[1].access.shape.size() - 2))
                   .evaluate(bindings)),
      rows_(batches_ > 0 ? a_.rows() / batches_ : 0),
      columns_(b_.columns()),
      depth_(is_float_ ? a_.columns() : round_up(a_.columns(), kChainSpan)),
      widest_block_(partition(threads)),
      depth_step_(round_up(ceil_div(std::max<int64_t>(depth_, 1),
                                    ceil_div(std::max<int64_t>(depth_, 1), setup_.block_depth)),
                           kChainSpan)),
      epilogue_(program, *setup_.epilogue, bindings, widest_block_) {
  const int64_t tallest = row_blocks_ > 0 ? ceil_div(rows_, row_blocks_) : 0;
  sums_offset_ = epilogue_.scratch_bytes();
  a_offset_ = sums_offset_ + tallest * sums_stride(widest_block_);
  b_offset_ = a_offset_ + round_up(tallest * depth_step_ * a_.width(), kLineBytes);
  scratch_bytes_ =
      b_offset_ + (setup_.is_packed ? 0 : setup_.microkernel.panels * depth_step_ * kLineBytes);
}

// Columns are split first, as each thread then reads only its own weights. Returns the widest
// block.
int64_t ProductKernel::partition(int threads) {
  if (rows_ == 0 || columns_ == 0) return kPanelColumns;
  const int64_t group = setup_.microkernel.panels * kPanelColumns;
  const int64_t groups = ceil_div(columns_, group);
  const double macs = static_cast<double>(a_.rows()) * static_cast<double>(columns_ * depth_);
  const auto workers =
      static_cast<int64_t>(std::clamp<double>(macs / kLeastMacsPerTask, 1, threads));
  row_blocks_ = ceil_div(rows_, kMostRowsPerTask);
  column_blocks_ = ceil_div(groups, std::max<int64_t>(setup_.block_columns / group, 1));
  const auto is_even = [&] {
    const int64_t tasks = batches_ * row_blocks_ * column_blocks_;
    return tasks % workers == 0 || tasks > 8 * workers;
  };
  while (!is_even() && column_blocks_ < groups) ++column_blocks_;
  while (!is_even() && rows_ / (row_blocks_ + 1) >= 2 * setup_.microkernel.rows) ++row_blocks_;
  return ceil_div(groups, column_blocks_) * group;
}

ProductKernel::Task ProductKernel::task(int64_t index) const {
  const int64_t group = setup_.microkernel.panels;
  const int64_t all_panels = ceil_div(columns_, kPanelColumns);
  const auto [first_group, groups] =
      even_part(ceil_div(all_panels, group), column_blocks_, index % column_blocks_);
  const auto [first_row, rows] =
      even_part(rows_, row_blocks_, index / column_blocks_ % row_blocks_);
  const int64_t batch = index / column_blocks_ / row_blocks_;
  const int64_t first_panel = first_group * group;
  const int64_t panels = std::min(groups * group, all_panels - first_panel);
  const int64_t first_column = first_panel * kPanelColumns;
  return {batch,
          {batch * rows_ + first_row, rows, first_column,
           std::min(panels * kPanelColumns, columns_ - first_column)},
          first_panel,
          panels};
}

void ProductKernel::run(const Launch& launch) const {
  launch.pool.parallel_for(batches_ * row_blocks_ * column_blocks_, [&](int64_t index, int thread) {
    run_task(launch, index, launch.scratch[thread]);
  });
}

// Bytes are read in whole spans. What pads the last one meets weights of zero, but must be there.
Rows ProductKernel::activations(const Launch& launch, const Block& block,
                                std::byte* scratch) const {
  const int64_t present = std::min(block.columns, a_.columns() - block.first_column);
  if (present == block.columns) return a_.fetch(launch.inputs, block, scratch + a_offset_);
  const Rows padded = {scratch + a_offset_, block.columns};
  a_.copy(launch.inputs, {block.first_row, block.rows, block.first_column, present}, padded);
  return padded;
}

void ProductKernel::make_panels(const Launch& launch, const Block& weights,
                                std::byte* panels) const {
  const int64_t stride = depth_step_ * kLineBytes;
  if (setup_.widen == nullptr) return pack_panels(b_, launch.inputs, weights, panels, stride);
  for (int64_t done = 0; done < weights.columns; done += kPanelColumns, panels += stride) {
    const int64_t first =
        (weights.first_column + done) * stored_depth_ + weights.first_row * kPanelColumns;
    setup_.widen(launch.inputs[weights_input_] + first * b_.width(), weights.rows,
                 reinterpret_cast<float*>(panels));
  }
}

const std::byte* ProductKernel::packed_weights(const Launch& launch, int64_t panel,
                                               int64_t first_k) const {
  return launch.inputs[weights_input_] + (panel * depth_ + first_k) * kPanelColumns * a_.width();
}

void ProductKernel::run_task(const Launch& launch, int64_t index, std::byte* scratch) const {
  const Microkernel& kernel = setup_.microkernel;
  const auto [batch, block, first_panel, panels] = task(index);
  const int64_t end_panel = first_panel + panels;
  // Tasks are taken in order, so this is most likely the thread's next.
  const int64_t next_task_panel = task((index + 1) % column_blocks_).first_panel;

  const Rows sums = {scratch + sums_offset_, sums_stride(widest_block_)};
  if (depth_ == 0) std::memset(sums.data, 0, block.rows * sums.stride);
  const auto starts_at = [&](int64_t panel, int64_t first_k) {
    return setup_.starts.elements<int16_t>().data() +
           (panel * depth_ + first_k) / kChainSpan * 2 * kPanelColumns;
  };

  for (int64_t first_k = 0; first_k < depth_; first_k += depth_step_) {
    const int64_t depth = std::min(depth_step_, depth_ - first_k);
    const Rows a = activations(launch, {block.first_row, block.rows, first_k, depth}, scratch);
    TileArgs args = {
        .a = a.data,
        .a_stride = a.stride,
        .panel_stride = (setup_.is_packed ? depth_ : depth_step_) * kPanelColumns * a_.width(),
        .depth = depth,
        .c_stride = sums.stride,
        .accumulate = first_k > 0};
    for (int64_t panel = first_panel; panel < end_panel; panel += kernel.panels) {
      const auto count = static_cast<int>(std::min<int64_t>(kernel.panels, end_panel - panel));
      args.c = sums.data + (panel - first_panel) * kLineBytes;
      if (!setup_.is_packed) {
        const int64_t first_column = panel * kPanelColumns;
        const Block weights = {batch * depth_ + first_k, depth, first_column,
                               std::min(count * kPanelColumns, columns_ - first_column)};
        make_panels(launch, weights, scratch + b_offset_);
        args.b = scratch + b_offset_;
        multiply_panels(kernel, args, block.rows, count);
        continue;
      }
      int64_t next_panel = panel + count;
      int64_t next_k = first_k;
      if (next_panel == end_panel) {
        next_k = (first_k + depth) % depth_;
        next_panel = next_k > 0 ? first_panel : next_task_panel;
      }
      if (kernel.arithmetic == Arithmetic::kBytes)
        args.column_starts = setup_.starts.data() + panel * kLineBytes;
      if (kernel.arithmetic == Arithmetic::kChainedBytes) {
        args.chain_starts = starts_at(panel, first_k);
        const auto* next_starts = reinterpret_cast<const std::byte*>(starts_at(next_panel, next_k));
        for (int64_t k = 0; k < depth; k += kChainSpan)
          __builtin_prefetch(next_starts + k / kChainSpan * kLineBytes, 0, 2);
      }
      args.b = packed_weights(launch, panel, first_k);
      multiply_panels(kernel, args, block.rows, count, packed_weights(launch, next_panel, next_k));
    }
  }
  epilogue_.run(launch, block, sums, scratch);
}

}  // namespace quench::cpu
