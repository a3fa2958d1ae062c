// Resampling along one axis. Each row of the result is a weighted sum of rows of the input, unless
// the axis is the last: then each row comes from one.
#include <algorithm>

#include "base/checked.h"
#include "base/memory.h"
#include "cpu/kernels.h"
#include "cpu/programs/interpreter.h"
#include "cpu/windows/channel_loops.h"
#include "cpu/windows/geometry.h"

namespace quench::cpu {
namespace {

// A block's results stay in the first-level cache until their epilogue has run.
constexpr int64_t kResultsPerBlock = 4096;

class ResampleKernel : public BoundKernel {
 public:
  ResampleKernel(const Program& program, const std::vector<Operation>& epilogue,
                 const ChannelLoops& loops, const Bindings& bindings, int threads)
      : resample_(loops.resample),
        x_(program.anchor->operands[0], bindings),
        indices_(program.anchor->operands[1], bindings),
        weights_(program.anchor->operands[2], bindings),
        rows_(program.space.rows.evaluate(bindings)),
        columns_(program.space.columns.evaluate(bindings)),
        block_rows_(kResultsPerBlock / (columns_ + 1) + 1),
        epilogue_(program, epilogue, bindings, columns_) {
    const Extents shape = evaluate(program.anchor->operands[0].access.shape, bindings);
    const int64_t axis = std::get<Resample>(program.anchor->op).axis;
    size_ = shape[axis];
    is_last_axis_ = axis + 1 == std::ssize(shape);
    for (size_t i = axis + 1; i + 1 < shape.size(); ++i) inner_rows_ *= shape[i];
    const int64_t entries = indices_.rows() * indices_.columns();
    const auto after = [](size_t offset, int64_t bytes) {
      return offset + round_up(bytes, kAlignment);
    };
    indices_offset_ = after(epilogue_.scratch_bytes(), block_rows_ * columns_ * x_.width());
    weights_offset_ = after(indices_offset_, entries * indices_.width());
    x_offset_ = after(weights_offset_, entries * weights_.width());
    is_dense_ = is_dense(program.anchor->operands[0], bindings);
    scratch_bytes_ = after(x_offset_, is_dense_ ? 0 : slab_rows() * x_.columns() * x_.width());
    const double work = 16 * static_cast<double>(rows_) * static_cast<double>(columns_);
    tasks_ = rows_ * columns_ == 0 ? 0 : std::min(useful_threads(work, threads), rows_);
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const Launch& launch) const override {
    launch.pool.parallel_for(tasks_, [&](int64_t task, int thread) {
      const auto [first, count] = even_part(rows_, tasks_, task);
      run_task(launch, first, first + count, launch.scratch[thread]);
    });
  }

 private:
  static bool is_dense(const Operand& operand, const Bindings& bindings) {
    const Extents shape = evaluate(operand.access.shape, bindings);
    int64_t stride = 1;
    for (size_t i = shape.size(); i-- > 0; stride *= shape[i]) {
      if (shape[i] > 1 && operand.access.strides[i].evaluate(bindings) != stride) return false;
    }
    return true;
  }

  // A slab is one index along all the axes ahead of the one that is resampled.
  int64_t slab_rows() const { return is_last_axis_ ? 1 : size_ * inner_rows_; }

  void run_task(const Launch& launch, int64_t row, int64_t end, std::byte* scratch) const {
    const int64_t outputs = indices_.rows();
    const int64_t taps = indices_.columns();
    indices_.copy(launch.inputs, {0, outputs, 0, taps},
                  {scratch + indices_offset_, taps * indices_.width()});
    weights_.copy(launch.inputs, {0, outputs, 0, taps},
                  {scratch + weights_offset_, taps * weights_.width()});
    const Rows results = {scratch + epilogue_.scratch_bytes(), columns_ * x_.width()};
    const int64_t rows_per_slab = is_last_axis_ ? 1 : outputs * inner_rows_;
    const float* slab = nullptr;
    int64_t slab_start = 0;
    while (row < end) {
      const Block block = {row, std::min(block_rows_, end - row), 0, columns_};
      while (row < block.first_row + block.rows) {
        if (slab == nullptr || row == slab_start + rows_per_slab) {
          slab = fetch_slab(launch, row / rows_per_slab, scratch);
          slab_start = row / rows_per_slab * rows_per_slab;
        }
        row += resample_rows(slab, row - slab_start, block.first_row + block.rows - row,
                             results.row<float>(row - block.first_row), scratch);
      }
      epilogue_.run(launch, block, results, scratch);
    }
  }

  const float* fetch_slab(const Launch& launch, int64_t index, std::byte* scratch) const {
    if (is_dense_)
      return reinterpret_cast<const float*>(x_.address(launch.inputs, index * slab_rows(), 0));
    const Rows copy = {scratch + x_offset_, x_.columns() * x_.width()};
    x_.copy(launch.inputs, {index * slab_rows(), slab_rows(), 0, x_.columns()}, copy);
    return copy.row<float>(0);
  }

  // Gives up to `most` rows of a slab's result, from `row` on. Returns how many.
  int64_t resample_rows(const float* slab, int64_t row, int64_t most, float* out,
                        const std::byte* scratch) const {
    const int64_t output = row / inner_rows_;
    const int64_t inner = row % inner_rows_;
    const int64_t width = is_last_axis_ ? 1 : inner_rows_ * columns_;
    const int64_t taps = indices_.columns();
    ResampleRun run = {slab + inner * columns_,
                       width,
                       size_ - 1,
                       indices_.rows(),
                       width,
                       taps,
                       reinterpret_cast<const int64_t*>(scratch + indices_offset_) + output * taps,
                       reinterpret_cast<const float*>(scratch + weights_offset_) + output * taps,
                       out,
                       width};
    int64_t rows = 1;
    if (!is_last_axis_ && inner == 0 && most >= inner_rows_) {
      run.outputs = std::min(most / inner_rows_, run.outputs - output);
      rows = run.outputs * inner_rows_;
    } else if (!is_last_axis_) {
      rows = std::min(most, inner_rows_ - inner);
      run.outputs = 1;
      run.channels = rows * columns_;
    }
    resample_(run);
    return rows;
  }

  void (*resample_)(const ResampleRun& run);
  StridedRows x_;
  StridedRows indices_;
  StridedRows weights_;
  int64_t rows_;
  int64_t columns_;
  int64_t block_rows_;
  Interpreter epilogue_;
  // Of the input, along the axis.
  int64_t size_;
  bool is_last_axis_;
  // The rows that each index along the axis has.
  int64_t inner_rows_ = 1;
  bool is_dense_;
  int64_t tasks_;
  // The parts of the scratch memory that follow the interpreter's and the results.
  size_t indices_offset_;
  size_t weights_offset_;
  size_t x_offset_;
  size_t scratch_bytes_;
};

}  // namespace

std::vector<Candidate> resample_candidates(const SharedStep& step, Isa isa) {
  const std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || step->program.anchor->result.dtype != DType::kF32) return {};
  return {{fmt::format("resample_{}", name_of(isa)),
           [step, epilogue, isa](const Bindings& bindings, int threads) {
             return std::make_unique<ResampleKernel>(step->program, *epilogue, channel_loops(isa),
                                                     bindings, threads);
           }}};
}

}  // namespace quench::cpu
