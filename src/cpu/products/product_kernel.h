// A product with its epilogue, at known sizes.
//
// A task takes a block of rows and of columns. A few panels, cut to a block along K, stay in the
// first-level cache while all of the task's rows pass by, and the next few are prefetched. So
// weights come from memory once, and at the pace of the arithmetic.
#pragma once

#include "cpu/programs/interpreter.h"
#include "cpu/programs/vector_narrow.h"
#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

struct ProductSetup {
  Microkernel microkernel;
  // The most that a task, and a pass along K, takes.
  int64_t block_columns = 0;
  int64_t block_depth = 0;
  // The weights are a constant in panel_layout(). Otherwise panels of floats are made as they are
  // needed.
  bool is_packed = false;
  // Makes them from panels of a narrower type.
  WidenPanel widen = nullptr;
  // From byte_weights.h, as the microkernel's arithmetic needs.
  Tensor starts;
  std::shared_ptr<const std::vector<Operation>> epilogue;
};

class ProductKernel : public BoundKernel {
 public:
  ProductKernel(const Program& program, ProductSetup setup, const Bindings& bindings, int threads);

  size_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Launch& launch) const override;

 private:
  struct Task {
    int64_t batch;
    // Among the rows of all batches.
    Block block;
    int64_t first_panel;
    int64_t panels;
  };

  int64_t partition(int threads);
  Task task(int64_t index) const;
  void run_task(const Launch& launch, int64_t index, std::byte* scratch) const;
  Rows activations(const Launch& launch, const Block& block, std::byte* scratch) const;
  void make_panels(const Launch& launch, const Block& weights, std::byte* panels) const;
  const std::byte* packed_weights(const Launch& launch, int64_t panel, int64_t first_k) const;

  ProductSetup setup_;
  bool is_float_;
  int weights_input_;
  // K, as a panel of narrow weights holds it.
  int64_t stored_depth_;
  StridedRows a_;
  StridedRows b_;
  int64_t batches_ = 1;
  // Of one batch.
  int64_t rows_ = 0;
  int64_t columns_;
  // K with its padding.
  int64_t depth_;
  int64_t row_blocks_ = 0;
  int64_t column_blocks_ = 0;
  // Columns of the largest task, in whole panels.
  int64_t widest_block_;
  int64_t depth_step_;
  Interpreter epilogue_;
  // The parts of the scratch memory that follow the interpreter's.
  size_t sums_offset_;
  size_t a_offset_;
  size_t b_offset_;
  size_t scratch_bytes_;
};

}  // namespace quench::cpu
