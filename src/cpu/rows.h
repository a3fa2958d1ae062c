// Blocks of rows in memory, and how they are read from strided operands.
#pragma once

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
