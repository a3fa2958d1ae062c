// A convolution with its epilogue, as a product of its windows and its weights.
//
// A task takes a box of outputs and a block of columns. As in ProductKernel, a panel that is cut to
// a block along K stays in the first-level cache while the task's rows pass by.
#pragma once

#include "cpu/programs/interpreter.h"
#include "cpu/programs/simple_epilogue.h"
#include "cpu/windows/indexed_product.h"
#include "cpu/windows/patches.h"

namespace quench::cpu {

struct DirectSetup {
  IndexedKernel kernel;
  int64_t groups = 1;
  // The most that a task, and a pass along K, takes.
  int64_t block_rows = 264;
  int64_t block_columns = 128;
  int64_t block_depth = 256;
  // The weights are a constant in panel_layout(). Otherwise they are packed as they are needed.
  bool is_packed = false;
  std::shared_ptr<const std::vector<Operation>> epilogue;
};

class DirectConvolution : public BoundKernel {
 public:
  DirectConvolution(const StepDefinition& step, const Geometry& geometry, DirectSetup setup,
                    const Bindings& bindings, int threads);

  size_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Launch& launch) const override;

 private:
  // Columns are cut at multiples of `unit`: whole groups, or whole tiles of the only group.
  struct Partition {
    int64_t unit;
    int64_t column_blocks;
    int64_t widest;
    // Whether a block's weights stay in the second-level cache. Then a few rows at a time meet all
    // of them, so that inputs and results stream through in order.
    bool are_weights_small;
    Boxes boxes;
  };

  Partition partition(const Geometry& geometry, int threads) const;
  void list_offsets(const Geometry& geometry);
  void run_task(const Launch& launch, int64_t index, std::byte* scratch) const;
  void multiply_groups(const Launch& launch, const IndexedProduct& all, std::byte* scratch) const;
  void multiply(const Launch& launch, IndexedProduct product, float* partial_sums,
                std::byte* scratch) const;

  DirectSetup setup_;
  StridedRows weights_;
  int weights_input_;
  int64_t depth_;
  int64_t columns_;
  int64_t group_channels_;
  Partition parts_;
  Patches patches_;
  Interpreter epilogue_;
  std::optional<SimpleEpilogue> simple_epilogue_;
  int64_t depth_step_;
  // The rows that are summed before their epilogue runs.
  int64_t row_step_;
  // In floats.
  int64_t sums_stride_;
  std::vector<int64_t> row_offsets_;
  std::vector<int64_t> depth_offsets_;
  // The parts of the scratch memory that follow the interpreter's.
  size_t sums_offset_;
  size_t patches_offset_;
  size_t panels_offset_;
  size_t scratch_bytes_;
};

}  // namespace quench::cpu
