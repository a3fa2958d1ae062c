#pragma once

#include <array>
#include <string_view>

namespace quench::cuda {

// How a kernel reads and writes an array. Booleans are kU8.
enum class Element { kF32, kF64, kF16, kBF16, kE4M3, kI8, kU8, kI32, kI64 };

// The type's name in kernels/elements.cuh.
constexpr std::string_view name_of(Element element) {
  constexpr std::array kNames = {"f32", "f64", "f16", "bf16", "e4m3", "i8", "u8", "i32", "i64"};
  return kNames.at(static_cast<size_t>(element));
}

constexpr int size_of(Element element) {
  constexpr std::array kSizes = {4, 8, 2, 2, 1, 1, 1, 4, 8};
  return kSizes.at(static_cast<size_t>(element));
}

}  // namespace quench::cuda
