// Blocks of rows in memory, and how they are read from strided operands.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "plan/program.h"

namespace quench::cpu {

// Rows whose elements are adjacent. The stride is in bytes, and zero where all rows are one.
struct Rows {
  std::byte* data = nullptr;
  int64_t stride = 0;

  template <class T = std::byte>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
};

// Part of a space of rows by columns.
struct Block {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

// Of elements that are `width` bytes wide.
void copy_block(Rows from, int64_t rows, int64_t columns, int64_t width, Rows to);
// Each of the rows becomes a column.
void transpose_block(Rows from, int64_t rows, int64_t columns, int64_t width, Rows to);

// An Operand at known sizes: its last axis as columns, and all the others as rows.
class StridedRows {
 public:
  using Inputs = std::span<const std::byte* const>;

  StridedRows() = default;
  StridedRows(const Operand& operand, const Bindings& bindings);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t width() const { return width_; }
  // In bytes.
  int64_t column_stride() const { return column_stride_; }
  // Within a run.
  int64_t row_stride() const { return runs_[0].stride; }
  bool has_equal_rows() const { return runs_.size() == 1 && row_stride() == 0; }
  // Neighbouring rows share cache lines, and neighbouring columns do not.
  bool is_transposed() const {
    return row_stride() == width_ && columns_ > 1 && column_stride_ > width_;
  }

  // Calls visit(rows before, rows, address) for each run of evenly spaced rows in the block.
  template <class Visit>
  void for_each_run(Inputs inputs, const Block& block, const Visit& visit) const {
    const std::byte* first = address(inputs, block.first_row, block.first_column);
    if (runs_.size() == 1) return visit(0, block.rows, first);
    const auto [size, stride] = runs_[0];
    int64_t inner = block.first_row % size;
    int64_t outer = block.first_row / size % runs_[1].size;
    for (int64_t done = 0; done < block.rows; inner = 0) {
      const int64_t rows = std::min(block.rows - done, size - inner);
      visit(done, rows, first);
      done += rows;
      first += runs_[1].stride - inner * stride;
      if (++outer < runs_[1].size || done == block.rows) continue;
      outer = 0;
      first = address(inputs, block.first_row + done, block.first_column);
    }
  }

  const std::byte* address(Inputs inputs, int64_t row, int64_t column) const;

  void copy(Inputs inputs, const Block& block, Rows to) const;
  // The block where it lies if that can be, and otherwise copied densely to `spare`. Only for
  // reading.
  Rows fetch(Inputs inputs, const Block& block, std::byte* spare) const;

 private:
  // Evenly spaced rows.
  struct Run {
    int64_t size;
    int64_t stride;
  };

  int input_ = 0;
  int64_t width_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t offset_ = 0;
  int64_t column_stride_ = 0;
  // Innermost first; at least one.
  std::vector<Run> runs_;
};

}  // namespace quench::cpu
