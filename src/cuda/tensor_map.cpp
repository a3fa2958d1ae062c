#include "cuda/tensor_map.h"

#include <array>

#include "cuda/functor.h"
#include "cuda/libraries/driver.h"

namespace quench::cuda {
namespace {

constexpr int kNotInterleaved = 0;
constexpr int kFetch128 = 2;
constexpr int kFillWithZeros = 0;

int element_code(DType element) {
  constexpr int kTf32 = 11;
  // The first three codes are unsigned integers of 1, 2 and 4 bytes.
  return element == DType::kF32 ? kTf32 : bytes_of(element) / 2;
}

// 1 to 3, for lines of 32 to 128 bytes.
int swizzle_code(int line_bytes) { return line_bytes / 64 + 1; }

}  // namespace

TensorMap map_rows(Address address, DType element, int64_t length,
                   std::initializer_list<MapAxis> axes) {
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
  TensorMap map = {};
  check(driver().encode_tensor_map(&map, element_code(element), rank, address, sizes.data(),
                                   strides.data(), box.data(), kSteps.data(), kNotInterleaved,
                                   swizzle_code(kLineBytes), kFetch128, kFillWithZeros),
        "describe an array to the GPU's copy engine");
  return map;
}

TensorMap map_patches(Address address, DType element, const Patches& patches, int outputs) {
  const Geometry& geometry = patches.geometry;
  const int spatial = patches.spatial;
  std::array<uint64_t, 5> sizes = {static_cast<uint64_t>(geometry.channels)};
  std::array<uint64_t, 4> strides = {};
  std::array<uint32_t, 5> steps = {1, 1, 1, 1, 1};
  std::array<int, kSpatialAxes> lower = {};
  std::array<int, kSpatialAxes> upper = {};
  for (int i = 0; i < spatial; ++i) {
    const SlidingAxis& axis = geometry.axes[i];
    sizes.at(i + 1) = axis.size;
    strides.at(i) = axis.step * size_of(element);
    steps.at(i + 1) = axis.stride;
    lower.at(i) = -axis.pad;
    upper.at(i) = static_cast<int>(upper_corner(axis));
  }
  sizes.at(spatial + 1) = geometry.batch;
  strides.at(spatial) = geometry.batch_step * size_of(element);
  const int line_bytes = panel_bytes(patches);
  TensorMap map = {};
  check(driver().encode_im2col_map(
            &map, element_code(element), spatial + 2, address, sizes.data(), strides.data(),
            lower.data(), upper.data(), line_bytes / bytes_of(element), outputs, steps.data(),
            kNotInterleaved, swizzle_code(line_bytes), kFetch128, kFillWithZeros),
        "describe a convolution's input to the GPU's copy engine");
  return map;
}

int64_t upper_corner(const SlidingAxis& axis) {
  return int64_t{axis.outputs.value - 1} * axis.stride - axis.pad - (axis.size - 1);
}

}  // namespace quench::cuda
