#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quench {

// How elements are stored. Booleans take one byte, 0 or 1.
enum class DType : uint8_t {
  kF32,
  kF64,
  kF16,
  kBF16,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kBool,
  // FP8 with four exponent bits and no infinity, as ONNX's float8e4m3fn.
  kE4M3,
};

std::string_view name_of(DType dtype);
size_t size_of(DType dtype);

using Extents = std::vector<int64_t>;

// "[8, 640]"
std::string to_string(std::span<const int64_t> extents);

// A dense row-major array. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;

  // Allocates zeros, aligned for any vector instruction.
  Tensor(DType dtype, Extents shape);

  // Refers to memory that `owner` keeps alive, or that the caller does when there is no owner.
  // The memory must be aligned to the element size.
  Tensor(DType dtype, Extents shape, const void* data, std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  const std::byte* data() const { return data_; }
  // Only for tensors whose memory is writable: those that were allocated, not mapped from a file.
  std::byte* mutable_data() { return data_; }

  template <class T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(data_), byte_size() / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_elements() {
    return {reinterpret_cast<T*>(data_), byte_size() / sizeof(T)};
  }

  // Makes this refer to other memory of the same size, which the caller keeps alive.
  void refer_to(const void* data) {
    data_ = static_cast<std::byte*>(const_cast<void*>(data));
    owner_.reset();
  }

  // The same elements under another shape of the same size.
  Tensor reshaped(Extents shape) const;
  // `count` entries of axis 0 from `first` on, sharing their elements.
  Tensor rows(int64_t first, int64_t count) const;
  // A copy that shares nothing.
  Tensor clone() const;

 private:
  DType dtype_ = DType::kF32;
  Extents shape_ = {0};
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace quench
