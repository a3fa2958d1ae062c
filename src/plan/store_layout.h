// Where the rows of one of a step's outputs lie, at known sizes.
#pragma once

#include "plan/program.h"

namespace quench {

class StoreLayout {
 public:
  StoreLayout() = default;
  StoreLayout(const Program& program, size_t output, const Bindings& bindings);

  // Both in bytes. The stride holds for rows_in_run() rows.
  int64_t offset_of(int64_t row) const {
    return is_even() ? row * row_stride_
                     : row / slab_rows_ * slab_stride_ + row % slab_rows_ * row_stride_;
  }
  int64_t row_stride() const { return row_stride_; }

  // Whether all rows are evenly spaced.
  bool is_even() const { return slab_rows_ == 0; }
  // How many of the `count` rows from `row` on are.
  int64_t rows_in_run(int64_t row, int64_t count) const {
    return is_even() ? count : std::min(count, slab_rows_ - row % slab_rows_);
  }

  // From the output's first byte through its last, gaps included.
  int64_t extent() const { return rows_ == 0 ? 0 : offset_of(rows_ - 1) + row_bytes_; }
  bool has_gaps() const { return extent() != rows_ * row_bytes_; }

  // Equally long runs of adjacent bytes, in order, of an output that starts at `data`.
  std::vector<std::span<std::byte>> slabs_at(std::byte* data) const;

 private:
  int64_t rows_ = 0;
  int64_t row_bytes_ = 0;
  int64_t row_stride_ = 0;
  int64_t slab_rows_ = 0;
  int64_t slab_stride_ = 0;
};

}  // namespace quench
