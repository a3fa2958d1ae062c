#include "base/dtype.h"

#include <array>

namespace quench {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 14> kNames = {"f32", "f64", "f16",  "bf16", "i8",
                                                     "i16", "i32", "i64",  "u8",   "u16",
                                                     "u32", "u64", "bool", "e4m3"};

template <class From, class To>
void convert_elements(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = convert<To>(static_cast<const From*>(from)[i]);
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return kNames.at(static_cast<size_t>(dtype)); }

size_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto zero) { return sizeof(zero); });
}

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

ConvertFunction converter(DType from, DType to) {
  return visit_dtype(from, [&]<class From>(From) {
    return visit_dtype(to,
                       []<class To>(To) -> ConvertFunction { return convert_elements<From, To>; });
  });
}

}  // namespace quench
