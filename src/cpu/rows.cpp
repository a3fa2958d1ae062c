#include "cpu/rows.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"

namespace quench::cpu {
namespace {

// Evenly spaced rows of evenly spaced elements.
struct Grid {
  const std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  const std::byte* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

template <class T>
void copy_elements(const Grid& from, const Block& part, Rows to) {
  for (int64_t i = part.first_row; i < part.first_row + part.rows; ++i) {
    for (int64_t j = part.first_column; j < part.first_column + part.columns; ++j) {
      std::memcpy(to.row<T>(i) + j, from.at(i, j), sizeof(T));
    }
  }
}

// For 4-byte elements whose rows are adjacent, in squares of four by four.
void copy_transposed(const Grid& from, int64_t rows, int64_t columns, Rows to) {
  using Quad = uint32_t __attribute__((vector_size(16)));
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t j = 0; j < whole_columns; j += 4) {
    for (int64_t i = 0; i < whole_rows; i += 4) {
      Quad in[4];
      for (int n = 0; n < 4; ++n) std::memcpy(&in[n], from.at(i, j + n), sizeof(Quad));
      const Quad low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
      const Quad low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
      const Quad high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
      const Quad high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
      const Quad out[4] = {__builtin_shufflevector(low01, low23, 0, 1, 4, 5),
                           __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
                           __builtin_shufflevector(high01, high23, 0, 1, 4, 5),
                           __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
      for (int n = 0; n < 4; ++n) std::memcpy(to.row<uint32_t>(i + n) + j, &out[n], sizeof(Quad));
    }
  }
  copy_elements<uint32_t>(from, {0, whole_rows, whole_columns, columns - whole_columns}, to);
  copy_elements<uint32_t>(from, {whole_rows, rows - whole_rows, 0, columns}, to);
}

void copy_grid(const Grid& from, int64_t rows, int64_t columns, int64_t width, Rows to) {
  constexpr int64_t kLine = 64;
  if (from.column_stride == width && columns * width == kLine) {
    // A panel's row: too short to pay for a call.
    for (int64_t i = 0; i < rows; ++i) std::memcpy(to.row(i), from.at(i, 0), kLine);
  } else if (from.column_stride == width) {
    for (int64_t i = 0; i < rows; ++i) std::memcpy(to.row(i), from.at(i, 0), columns * width);
  } else if (width == 4 && from.row_stride == width) {
    copy_transposed(from, rows, columns, to);
  } else {
    visit_width(width, [&]<class T>(T) { copy_elements<T>(from, {0, rows, 0, columns}, to); });
  }
}

}  // namespace

StridedRows::StridedRows(const Operand& operand, const Bindings& bindings)
    : input_(operand.input),
      width_(static_cast<int64_t>(size_of(operand.dtype))),
      rows_(1),
      columns_(1) {
  const BoundAccess access = bind(operand.access, bindings, operand.input_size.evaluate(bindings));
  offset_ = access.offset * width_;
  if (!access.shape.empty()) {
    columns_ = access.shape.back();
    column_stride_ = access.strides.back() * width_;
  }
  for (int64_t axis = std::ssize(access.shape) - 2; axis >= 0; --axis) {
    const Run next = {access.shape[axis], access.strides[axis] * width_};
    rows_ *= next.size;
    if (next.size <= 1) continue;
    if (!runs_.empty() && next.stride == runs_.back().stride * runs_.back().size) {
      runs_.back().size *= next.size;
    } else {
      runs_.push_back(next);
    }
  }
  if (runs_.empty()) runs_.push_back({std::max<int64_t>(rows_, 1), 0});
}

const std::byte* StridedRows::address(Inputs inputs, int64_t row, int64_t column) const {
  int64_t offset = offset_ + column * column_stride_;
  for (size_t i = 0; i + 1 < runs_.size(); ++i) {
    offset += row % runs_[i].size * runs_[i].stride;
    row /= runs_[i].size;
  }
  return inputs[input_] + offset + row * runs_.back().stride;
}

void StridedRows::copy(Inputs inputs, const Block& block, Rows to) const {
  if (block.columns == 0) return;
  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = block.first_row + done;
    const int64_t rows = std::min(block.rows - done, runs_[0].size - row % runs_[0].size);
    copy_grid({address(inputs, row, block.first_column), runs_[0].stride, column_stride_}, rows,
              block.columns, width_, {to.row(done), to.stride});
    done += rows;
  }
}

Rows StridedRows::fetch(Inputs inputs, const Block& block, std::byte* spare) const {
  const bool is_one_run =
      runs_.size() == 1 || block.first_row % runs_[0].size + block.rows <= runs_[0].size;
  if (is_one_run && (column_stride_ == width_ || block.columns == 1)) {
    return {const_cast<std::byte*>(address(inputs, block.first_row, block.first_column)),
            runs_[0].stride};
  }
  const Rows dense = {spare, block.columns * width_};
  copy(inputs, block, dense);
  return dense;
}

}  // namespace quench::cpu
