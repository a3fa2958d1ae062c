#include "cuda/tensor_map.h"

#include <array>

#include "cuda/driver.h"
#include "cuda/functor.h"

namespace quench::cuda {

TensorMap map_rows(Address address, DType element, int64_t length,
                   std::initializer_list<MapAxis> axes) {
  constexpr int kTf32 = 11;
  constexpr int kNotInterleaved = 0;
  constexpr int kSwizzle128 = 3;
  constexpr int kFetch128 = 2;
  constexpr int kFillWithZeros = 0;
  constexpr std::array<uint32_t, 5> kSteps = {1, 1, 1, 1, 1};

  std::array<uint64_t, 5> sizes = {static_cast<uint64_t>(length)};
  std::array<uint64_t, 4> strides = {};
  std::array<uint32_t, 5> box = {static_cast<uint32_t>(kLineBytes / bytes_of(element))};
  uint32_t rank = 1;
  for (const MapAxis& axis : axes) {
    sizes.at(rank) = axis.size;
    strides.at(rank - 1) = axis.stride_bytes;
    box.at(rank++) = axis.box;
  }
  // The first three codes are unsigned integers of 1, 2 and 4 bytes.
  const int code = element == DType::kF32 ? kTf32 : bytes_of(element) / 2;
  TensorMap map = {};
  check(driver().encode_tensor_map(&map, code, rank, address, sizes.data(), strides.data(),
                                   box.data(), kSteps.data(), kNotInterleaved, kSwizzle128,
                                   kFetch128, kFillWithZeros),
        "describe an array to the GPU's copy engine");
  return map;
}

}  // namespace quench::cuda
