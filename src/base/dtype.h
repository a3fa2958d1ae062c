// Element types as C++ types, and conversions between them.
#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <type_traits>

#include "base/narrow_floats.h"
#include "quench/tensor.h"

namespace quench {

// A boolean as stored. Files may hold any byte there, which `bool` must not.
struct Bool {
  uint8_t byte = 0;
};

std::optional<DType> dtype_named(std::string_view name);

constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_narrow_float(DType dtype) { return is_half(dtype) || dtype == DType::kE4M3; }
constexpr bool is_float(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF64 || is_narrow_float(dtype);
}
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }

// Calls `visitor` with a zero of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::kF32: return visitor(float{});
    case DType::kF64: return visitor(double{});
    case DType::kF16: return visitor(Float16{});
    case DType::kBF16: return visitor(BFloat16{});
    case DType::kI8: return visitor(int8_t{});
    case DType::kI16: return visitor(int16_t{});
    case DType::kI32: return visitor(int32_t{});
    case DType::kI64: return visitor(int64_t{});
    case DType::kU8: return visitor(uint8_t{});
    case DType::kU16: return visitor(uint16_t{});
    case DType::kU32: return visitor(uint32_t{});
    case DType::kU64: return visitor(uint64_t{});
    case DType::kE4M3: return visitor(Float8{});
    case DType::kBool: break;
  }
  // clang-format on
  return visitor(Bool{});
}

// Calls `visitor` with a zero of the unsigned integer of that many bytes: enough to move elements.
template <class Visitor>
decltype(auto) visit_width(size_t bytes, const Visitor& visitor) {
  if (bytes == 1) return visitor(uint8_t{});
  if (bytes == 2) return visitor(uint16_t{});
  if (bytes == 4) return visitor(uint32_t{});
  return visitor(uint64_t{});
}

template <class T>
constexpr bool kIsNarrowFloat =
    std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16> || std::is_same_v<T, Float8>;

// As static_cast, but defined everywhere: a float out of an integer's range saturates, NaN gives 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(static_cast<uint8_t>(value.byte != 0));
  } else if constexpr (kIsNarrowFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool{static_cast<uint8_t>(value != 0)};
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

// Converts `count` consecutive elements.
using ConvertFunction = void (*)(const void* from, void* to, int64_t count);
ConvertFunction converter(DType from, DType to);

}  // namespace quench
