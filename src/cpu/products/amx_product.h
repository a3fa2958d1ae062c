// A product or a convolution on AMX, of u8 by constant i8 or of bf16, at known sizes.
//
// The sums take about as long as their epilogue, and the units cannot overlap much. So one tile of
// rows goes through a block of columns and then through the epilogue, while its rows and sums stay
// in the first-level cache and the weights stream past.
#pragma once

#include "cpu/products/byte_product.h"

namespace quench::cpu {

class AmxProduct : public BoundKernel {
 public:
  // Of `setup`, block_rows and prefers_words do not count.
  AmxProduct(const Program& program, const Geometry& geometry, ByteSetup setup,
             const Bindings& bindings, int threads);

  size_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Launch& launch) const override;

 private:
  // Columns are cut at multiples of `unit`: whole groups, or whole tiles of the only group.
  struct Partition {
    int64_t unit;
    int64_t column_parts;
    // Whether a part's weights are so few that each tile of rows meets all before the next is made.
    bool has_few_weights;
    Boxes boxes;
    // The tasks into which a part's columns are cut, for each box.
    int64_t pieces = 1;

    int64_t tasks() const { return boxes.count() * column_parts * pieces; }
  };

  // Memory that is prefetched, a few lines with each step of the sums.
  struct Upcoming {
    const std::byte* next = nullptr;
    int64_t lines = 0;
    int64_t lines_per_span = 0;
  };

  struct Task;

  Partition partition(const Geometry& geometry, int threads) const;
  Upcoming spread(std::span<const std::byte> memory, int64_t rows, int64_t columns) const;
  std::span<const std::byte> weights_of(const Launch& launch, int64_t first, int64_t end) const;
  void run_task(const Launch& launch, int64_t index, std::byte* scratch) const;
  void run_group(const Task& task, int64_t first, int64_t end) const;
  void run_tile(const Task& task, Rows a, const Block& block, int64_t repeated,
                Upcoming& upcoming) const;

  ByteSetup setup_;
  int weights_input_;
  int64_t groups_;
  int64_t columns_;
  // K in bytes, as a panel holds it.
  int64_t depth_;
  Partition parts_;
  ByteRows a_;
  int64_t column_step_;
  int64_t sums_stride_;
  Interpreter epilogue_;
  // The parts of the scratch memory that follow the interpreter's.
  size_t sums_offset_;
  size_t a_offset_;
  size_t scratch_bytes_;
};

}  // namespace quench::cpu
