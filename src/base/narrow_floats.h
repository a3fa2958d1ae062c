// The 16-bit and 8-bit float formats, as storage: arithmetic happens in float.
#pragma once

#include <bit>
#include <cstdint>

namespace quench {

struct Float16 {
  uint16_t bits = 0;

  Float16() = default;

  // Rounds to nearest, ties to even.
  explicit Float16(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7e00;
    } else if (magnitude >= 0x47800000U) {
      result = 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // Adding 0.5 leaves the subnormal's ten bits, rounded, at the bottom of the sum.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>(result | ((all >> 16) & 0x8000U));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t result = (magnitude << 13) + 0x38000000U;
    if (magnitude >= 0x7c00U) result = (magnitude << 13) | 0x7f800000U;
    if (magnitude < 0x400U) {
      result = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    }
    return std::bit_cast<float>(result | ((bits & 0x8000U) << 16));
  }
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;

  // Rounds to nearest, ties to even.
  explicit BFloat16(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const bool is_nan = (all & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>((is_nan ? all | 0x400000U : all + 0x7fffU + ((all >> 16) & 1U)) >>
                                 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// E4M3.
struct Float8 {
  static constexpr float kLargest = 448;

  uint8_t bits = 0;

  Float8() = default;

  // Rounds to nearest, ties to even. What is too large, infinity included, becomes the largest.
  explicit Float8(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7f;
    } else if (magnitude >= std::bit_cast<uint32_t>(kLargest)) {
      result = 0x7e;
    } else if (magnitude < 0x3c800000U) {
      // Adding 2^14 leaves the subnormal's three bits, rounded, at the bottom of the sum.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14f) - 0x46800000U;
    } else {
      result = (magnitude - 0x3c000000U + 0x7ffffU + ((magnitude >> 20) & 1U)) >> 20;
    }
    bits = static_cast<uint8_t>(result | ((all >> 24) & 0x80U));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fU;
    uint32_t result = (magnitude << 20) + 0x3c000000U;
    if (magnitude == 0x7fU) result = 0x7fc00000U;
    if (magnitude < 8) result = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-9f);
    return std::bit_cast<float>(result | ((bits & 0x80U) << 24));
  }
};

}  // namespace quench
