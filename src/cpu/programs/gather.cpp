#include "cpu/programs/gather.h"

#include <cstring>

#include "base/dtype.h"

namespace quench::cpu {
namespace {

// Makes `index` count from the start.
inline bool resolve(int64_t& index, int64_t size, Fault& fault) {
  if (index < -size || index >= size) [[unlikely]] {
    fault.raise(index, size);
    return false;
  }
  index += index < 0 ? size : 0;
  return true;
}

}  // namespace

IndirectRows::IndirectRows(const Load& load, const Bindings& bindings) {
  const Indirection& indirection = load.indirection.value();
  indices_ = {indirection.indices, bindings};
  width_ = static_cast<int64_t>(size_of(load.operand.dtype));
  stride_ = indirection.stride.evaluate(bindings) * width_;
  size_ = indirection.size.evaluate(bindings);
  // An empty table has no element to bind; every index into it is a fault.
  if (size_ > 0) table_ = {load.operand, bindings};
}

void IndirectRows::copy(const Launch& launch, const Block& block, Rows to, std::byte* spare) const {
  if (block.columns == 0) return;
  const bool one_per_row = size_ == 0 || (indices_.column_stride() == 0 &&
                                          table_.column_stride() == width_ && block.columns > 1);
  const Rows indices = indices_.fetch(
      launch.inputs,
      {block.first_row, block.rows, block.first_column, one_per_row ? 1 : block.columns}, spare);
  if (size_ == 0) return launch.fault.raise(*indices.row<int64_t>(0), 0);
  if (one_per_row) return copy_rows(launch, block, to, indices);
  visit_width(width_, [&]<class T>(T) { copy_elements<T>(launch, block, to, indices); });
}

void IndirectRows::copy_rows(const Launch& launch, const Block& block, Rows to,
                             Rows indices) const {
  const int64_t bytes = block.columns * width_;
  table_.for_each_run(launch.inputs, block,
                      [&](int64_t done, int64_t rows, const std::byte* table) {
                        for (int64_t i = done; i < done + rows; ++i, table += table_.row_stride()) {
                          int64_t index = *indices.row<int64_t>(i);
                          if (resolve(index, size_, launch.fault)) {
                            std::memcpy(to.row(i), table + index * stride_, bytes);
                          } else {
                            std::memset(to.row(i), 0, bytes);
                          }
                        }
                      });
}

template <class T>
void IndirectRows::copy_elements(const Launch& launch, const Block& block, Rows to,
                                 Rows indices) const {
  const int64_t columns = block.columns;
  const int64_t column_stride = table_.column_stride();
  const int64_t stride = stride_;
  const int64_t size = size_;
  table_.for_each_run(
      launch.inputs, block, [&](int64_t done, int64_t rows, const std::byte* table) {
        for (int64_t i = done; i < done + rows; ++i, table += table_.row_stride()) {
          const int64_t* row = indices.row<int64_t>(i);
          T* out = to.row<T>(i);
          for (int64_t j = 0; j < columns; ++j) {
            int64_t index = row[j];
            T element = 0;
            if (resolve(index, size, launch.fault))
              std::memcpy(&element, table + j * column_stride + index * stride, sizeof(T));
            out[j] = element;
          }
        }
      });
}

}  // namespace quench::cpu
