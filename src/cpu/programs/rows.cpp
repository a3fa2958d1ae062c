#include "cpu/programs/rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/dtype.h"

namespace quench::cpu {
namespace {

using Quad = uint32_t __attribute__((vector_size(16)));

// Evenly spaced rows of evenly spaced elements.
struct Grid {
  const std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  const std::byte* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

// The longer side makes the inner loop.
template <class T>
void copy_elements(Grid from, const Block& part, Rows to) {
  Grid into = {to.row(part.first_row) + part.first_column * sizeof(T), to.stride, sizeof(T)};
  from.data = from.at(part.first_row, part.first_column);
  int64_t outer = part.rows;
  int64_t inner = part.columns;
  if (inner < 8 && outer > inner) {
    std::swap(outer, inner);
    for (Grid* grid : {&from, &into}) std::swap(grid->row_stride, grid->column_stride);
  }
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t j = 0; j < inner; ++j)
      std::memcpy(const_cast<std::byte*>(into.at(i, j)), from.at(i, j), sizeof(T));
  }
}

// For rows of at least kBytes, and at most twice that, which are too short to pay for a call.
template <int64_t kBytes>
void copy_short_rows(Grid from, int64_t rows, int64_t bytes, Rows to) {
  for (int64_t i = 0; i < rows; ++i) {
    std::memcpy(to.row(i), from.at(i, 0), kBytes);
    std::memcpy(to.row(i) + bytes - kBytes, from.at(i, 0) + bytes - kBytes, kBytes);
  }
}

void copy_rows(Grid from, int64_t rows, int64_t bytes, Rows to) {
  if (from.row_stride == bytes && to.stride == bytes) {
    std::memcpy(to.data, from.data, rows * bytes);
  } else if (bytes < 8 || bytes > 64) {
    for (int64_t i = 0; i < rows; ++i) std::memcpy(to.row(i), from.at(i, 0), bytes);
  } else {
    (bytes >= 32   ? copy_short_rows<32>
     : bytes >= 16 ? copy_short_rows<16>
                   : copy_short_rows<8>)(from, rows, bytes, to);
  }
}

// For 4-byte elements whose rows are adjacent, in squares of four by four.
void copy_transposed(Grid from, int64_t rows, int64_t columns, Rows to) {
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

// For 4-byte elements of which every second is wanted, as in a channel shuffle. A row's last four
// may overlap those before.
void copy_alternate(Grid from, int64_t rows, int64_t columns, Rows to) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t next = 0; next < columns; next += 4) {
      const int64_t j = std::min(next, columns - 4);
      Quad first;
      Quad second;
      std::memcpy(&first, from.at(i, j), sizeof(Quad));
      std::memcpy(&second, from.at(i, j + 2) - sizeof(uint32_t), sizeof(Quad));
      const Quad out = __builtin_shufflevector(first, second, 0, 2, 5, 7);
      std::memcpy(to.row<uint32_t>(i) + j, &out, sizeof(Quad));
    }
  }
}

// Three planes of bytes become dense pixels, two with each store. A store reaches into the next
// pixel, so the last is never among them.
void copy_pixels(Grid from, int64_t pixels, Rows to) {
  using Bytes = uint8_t __attribute__((vector_size(16)));
  using Words = uint16_t __attribute__((vector_size(16)));
  using Pairs = uint64_t __attribute__((vector_size(16)));
  const auto zip = [](Bytes a, Bytes b) {
    return std::bit_cast<Words>(
        __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
  };
  int64_t done = 0;
  for (; done + 8 < pixels; done += 8) {
    const auto plane = [&](int channel) {
      uint64_t eight = 0;
      std::memcpy(&eight, from.at(done, channel), sizeof(eight));
      return std::bit_cast<Bytes>(Pairs{eight, 0});
    };
    const Words two = zip(plane(0), plane(1));
    const Words third = zip(plane(2), Bytes{});
    const Words halves[] = {__builtin_shufflevector(two, third, 0, 8, 1, 9, 2, 10, 3, 11),
                            __builtin_shufflevector(two, third, 4, 12, 5, 13, 6, 14, 7, 15)};
    for (int64_t n = 0; n < 4; ++n) {
      const auto padded = std::bit_cast<Pairs>(halves[n / 2]);
      const uint64_t pair = ((padded & 0xffffff) | (padded >> 32 << 24))[n % 2];
      std::memcpy(to.row(done + 2 * n), &pair, sizeof(pair));
    }
  }
  copy_elements<uint8_t>(from, {done, pixels - done, 0, 3}, to);
}

void copy_grid(const Grid& from, int64_t rows, int64_t columns, int64_t width, Rows to) {
  if (columns == 1 && from.row_stride == width && to.stride == width) {
    std::memcpy(to.data, from.data, rows * width);
  } else if (from.column_stride == width && columns > 1) {
    copy_rows(from, rows, columns * width, to);
  } else if (width == 4 && from.row_stride == width) {
    copy_transposed(from, rows, columns, to);
  } else if (width == 4 && from.column_stride == 2 * width && columns >= 4) {
    copy_alternate(from, rows, columns, to);
  } else if (width == 1 && from.row_stride == 1 && columns == 3 && to.stride == 3) {
    copy_pixels(from, rows, to);
  } else {
    visit_width(width, [&]<class T>(T) { copy_elements<T>(from, {0, rows, 0, columns}, to); });
  }
}

}  // namespace

void copy_block(Rows from, int64_t rows, int64_t columns, int64_t width, Rows to) {
  if (columns > 0) copy_grid({from.data, from.stride, width}, rows, columns, width, to);
}

void transpose_block(Rows from, int64_t rows, int64_t columns, int64_t width, Rows to) {
  if (rows > 0) copy_grid({from.data, width, from.stride}, columns, rows, width, to);
}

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
  for_each_run(inputs, block, [&](int64_t done, int64_t rows, const std::byte* first) {
    copy_grid({first, runs_[0].stride, column_stride_}, rows, block.columns, width_,
              {to.row(done), to.stride});
  });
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
