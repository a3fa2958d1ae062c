#include "quench/tensor.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "base/memory.h"

namespace quench {

int64_t element_count(std::span<const int64_t> extents) {
  // Zeros are left out of the test, so that strides cannot overflow either.
  constexpr int64_t kMostElements = int64_t{1} << 48;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : extents) {
    if (extent < 0) {
      fail(ErrorCode::kInvalidModel, "the shape {} has a negative size", to_string(extents));
    }
    empty = empty || extent == 0;
    if (extent > kMostElements / count) {
      fail(ErrorCode::kInvalidModel, "the shape {} has too many elements", to_string(extents));
    }
    count *= std::max<int64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

std::string to_string(std::span<const int64_t> extents) {
  std::string text = "[";
  for (const int64_t extent : extents)
    text += (text.size() > 1 ? ", " : "") + std::to_string(extent);
  return text + "]";
}

Tensor::Tensor(DType dtype, Extents shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  std::shared_ptr<std::byte> memory = allocate(byte_size());
  data_ = memory.get();
  owner_ = std::move(memory);
}

Tensor::Tensor(DType dtype, Extents shape, const void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(static_cast<std::byte*>(const_cast<void*>(data))),
      owner_(std::move(owner)) {}

Tensor Tensor::reshaped(Extents shape) const {
  if (element_count(shape) != size_) {
    fail(ErrorCode::kInvalidArgument, "cannot reshape {} to {}", to_string(shape_),
         to_string(shape));
  }
  return {dtype_, std::move(shape), data_, owner_};
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  if (shape_.empty() || first < 0 || count < 0 || count > shape_[0] - first) {
    fail(ErrorCode::kInvalidArgument, "cannot take {} rows from row {} of {}", count, first,
         to_string(shape_));
  }
  Extents shape = shape_;
  shape[0] = count;
  const size_t row_bytes = shape_[0] == 0 ? 0 : byte_size() / static_cast<size_t>(shape_[0]);
  return {dtype_, std::move(shape), data_ + static_cast<size_t>(first) * row_bytes, owner_};
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::copy_n(data_, byte_size(), copy.data_);
  return copy;
}

}  // namespace quench
