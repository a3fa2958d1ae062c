#include "data/npy.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/arrays.h"
#include "base/checked.h"
#include "base/fail.h"
#include "data/npy_header.h"

namespace quench::data {
namespace {

static_assert(std::endian::native == std::endian::little);

void check_length(const NpyHeader& header, size_t present) {
  const size_t needed = element_count(header.shape) * size_of(header.dtype);
  if (present < needed) {
    fail(ErrorCode::kInvalidModel, "it is truncated: {} {} takes {} bytes, but {} are there",
         name_of(header.dtype), to_string(header.shape), needed, present);
  }
  if (present > needed) {
    fail(ErrorCode::kInvalidModel, "{} bytes follow its array of {} {}; a file holds one array",
         present - needed, name_of(header.dtype), to_string(header.shape));
  }
}

void swap_bytes(Tensor& tensor) {
  visit_width(size_of(tensor.dtype()), [&]<class T>(T) {
    for (T& element : tensor.mutable_elements<T>()) {
      std::ranges::reverse(std::as_writable_bytes(std::span(&element, 1)));
    }
  });
}

// The elements in the file's order.
Tensor native_elements(const NpyHeader& header, const SharedBytes& elements) {
  const bool aligned =
      reinterpret_cast<uintptr_t>(elements.bytes.data()) % size_of(header.dtype) == 0;
  if (aligned && !header.big_endian) {
    return {header.dtype, header.shape, elements.bytes.data(), elements.owner};
  }
  Tensor copy(header.dtype, header.shape);
  std::ranges::copy(elements.bytes, copy.mutable_data());
  if (header.big_endian) swap_bytes(copy);
  return copy;
}

Tensor from_fortran_order(const Tensor& stored) {
  const Extents reversed(stored.shape().rbegin(), stored.shape().rend());
  Extents strides = dense_strides(reversed);
  std::ranges::reverse(strides);
  return strided_copy(stored, stored.shape(), strides);
}

// NumPy takes any byte but zero for true; a Tensor holds 0 or 1.
Tensor with_plain_booleans(const Tensor& tensor) {
  const auto is_plain = [](uint8_t byte) { return byte <= 1; };
  if (std::ranges::all_of(tensor.elements<uint8_t>(), is_plain)) return tensor;
  return cast(cast(tensor, DType::kU8), DType::kBool);
}

}  // namespace

Tensor parse_npy(const SharedBytes& file) {
  const NpyHeader header = parse_npy_header(file.text());
  const SharedBytes elements = {file.bytes.subspan(header.data_offset), file.owner};
  check_length(header, elements.bytes.size());
  Tensor tensor = native_elements(header, elements);
  if (header.fortran_order && tensor.rank() > 1) tensor = from_fortran_order(tensor);
  return header.dtype == DType::kBool ? with_plain_booleans(tensor) : tensor;
}

}  // namespace quench::data
