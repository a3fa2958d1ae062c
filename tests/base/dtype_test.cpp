#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace quench {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The value of a positive bit pattern, from IEEE 754's definition. The pattern of infinity gives
// the power of two that would come next.
double defined_value(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class Half>
void check_every_finite_value(int fraction_bits) {
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  for (int bits = 0; bits < infinity; ++bits) {
    const double value = defined_value(bits, fraction_bits);
    Half half;
    half.bits = bits;
    ASSERT_EQ(static_cast<float>(half), value);
    ASSERT_EQ(Half(static_cast<float>(value)).bits, bits);
    ASSERT_EQ(Half(static_cast<float>(-value)).bits, bits | 0x8000);

    const auto midpoint = static_cast<float>((value + defined_value(bits + 1, fraction_bits)) / 2);
    ASSERT_EQ(Half(std::nextafter(midpoint, 0.0f)).bits, bits);
    ASSERT_EQ(Half(midpoint).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(midpoint, kInfinity)).bits, bits + 1);
  }
}

TEST(Float16, HoldsEveryValueAndRoundsTiesToEven) { check_every_finite_value<Float16>(10); }

TEST(BFloat16, HoldsEveryValueAndRoundsTiesToEven) { check_every_finite_value<BFloat16>(7); }

TEST(HalfFloats, KeepInfinitiesAndNans) {
  const auto faint_nan = std::bit_cast<float>(0x7f800001U);
  EXPECT_TRUE(std::isnan(static_cast<float>(Float16(faint_nan))));
  EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16(faint_nan))));
  EXPECT_EQ(static_cast<float>(Float16(-1e30f)), -kInfinity);
  EXPECT_EQ(static_cast<float>(BFloat16(-kInfinity)), -kInfinity);
}

TEST(Convert, SaturatesFloatsAndTurnsNanIntoZero) {
  EXPECT_EQ(convert<int8_t>(300.0f), 127);
  EXPECT_EQ(convert<uint8_t>(-3.0f), 0);
  EXPECT_EQ(convert<int32_t>(-2.9), -2);
  EXPECT_EQ(convert<int64_t>(kInfinity), std::numeric_limits<int64_t>::max());
  EXPECT_EQ(convert<int32_t>(std::nanf("")), 0);
}

TEST(Convert, TakesAnyByteButZeroForTrue) {
  EXPECT_EQ(convert<float>(Bool{7}), 1.0f);
  EXPECT_EQ(convert<Bool>(0.25f).byte, 1);
}

TEST(DType, IsFoundByItsName) {
  EXPECT_EQ(dtype_named("bf16"), DType::kBF16);
  EXPECT_EQ(name_of(DType::kBool), "bool");
  EXPECT_EQ(dtype_named("float"), std::nullopt);
}

}  // namespace
}  // namespace quench
