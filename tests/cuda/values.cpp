#include "cuda/values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/dtype.h"

namespace quench::cuda {
namespace {

struct E4M3 {
  uint8_t bits = 0;

  explicit operator double() const {
    const int exponent = bits >> 3 & 15;
    const int fraction = bits & 7;
    if (exponent == 15 && fraction == 7) return std::nan("");
    const double size = std::ldexp(exponent == 0 ? 2 * fraction : 8 + fraction, exponent - 10);
    return bits >= 128 ? -size : size;
  }
};

// By search: the codes below 127 rise with their values.
E4M3 nearest_e4m3(double value) {
  if (std::isnan(value)) return {127};
  uint8_t below = 0;
  for (int step = 64; step > 0; step /= 2) {
    const auto next = static_cast<uint8_t>(below + step);
    if (next < 126 && static_cast<double>(E4M3{next}) <= std::abs(value)) below = next;
  }
  const auto above = static_cast<uint8_t>(below + 1);
  const double middle = (static_cast<double>(E4M3{below}) + static_cast<double>(E4M3{above})) / 2;
  const bool up = std::abs(value) > middle || (std::abs(value) == middle && above % 2 == 0);
  return {static_cast<uint8_t>((up ? above : below) | (std::signbit(value) ? 128 : 0))};
}

template <class Visitor>
void visit_element(DType element, const Visitor& visitor) {
  if (element == DType::kE4M3) return visitor(E4M3{});
  visit_dtype(element, visitor);
}

Values rounded(DType element, Values values, double offset = 0) {
  for (double& value : values) value += offset;
  return decode(element, encode(element, values));
}

}  // namespace

std::vector<std::byte> encode(DType element, const Values& values) {
  std::vector<std::byte> bytes(values.size() * size_of(element));
  visit_element(element, [&]<class T>(T stored) {
    for (size_t i = 0; i < values.size(); ++i) {
      if constexpr (std::is_same_v<T, E4M3>) {
        stored = nearest_e4m3(values[i]);
      } else {
        stored = convert<T>(std::is_integral_v<T> ? std::nearbyint(values[i]) : values[i]);
      }
      std::memcpy(&bytes[i * sizeof(T)], &stored, sizeof(T));
    }
  });
  return bytes;
}

Values decode(DType element, std::span<const std::byte> bytes) {
  Values values(bytes.size() / size_of(element));
  visit_element(element, [&]<class T>(T stored) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(static_cast<void*>(&stored), &bytes[i * sizeof(T)], sizeof(T));
      values[i] = convert<double>(stored);
    }
  });
  return values;
}

Values random_values(DType element, int64_t count, double deviation, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal(0, deviation);
  Values values(count);
  for (double& value : values) value = normal(random);
  return rounded(element, std::move(values));
}

testing::AssertionResult agree(DType element, const Values& actual, const Values& expected,
                               double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  const Values lowest = rounded(element, expected, -tolerance);
  const Values highest = rounded(element, expected, tolerance);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool right = std::isnan(expected[i]) ? std::isnan(actual[i])
                                               : lowest[i] <= actual[i] && actual[i] <= highest[i];
    if (!right) wrong.push_back(i);
  }
  if (wrong.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << wrong.size() << " of " << actual.size() << " values are wrong; value " << wrong[0]
         << " is " << actual[wrong[0]] << " rather than " << expected[wrong[0]];
}

}  // namespace quench::cuda
