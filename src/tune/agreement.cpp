#include "tune/agreement.h"

#include <cmath>

#include "base/arrays.h"

namespace quench {
namespace {

double least_decibels(DType dtype, Tolerance tolerance) {
  if (tolerance == Tolerance::kOrderOfSums || dtype == DType::kF64) return 80;
  return size_of(dtype) == 1 ? 24 : 40;
}

std::optional<std::string> disagreement(const Tensor& result, const Tensor& expected,
                                        Tolerance tolerance) {
  if (identical(result, expected)) return std::nullopt;
  const DType dtype = expected.dtype();
  const bool may_flip =
      tolerance == Tolerance::kDeviceRounding && (dtype == DType::kU8 || dtype == DType::kI8);
  const std::vector<double> got = to_doubles(result);
  const std::vector<double> wanted = to_doubles(expected);
  double signal = 0;
  double noise = 0;
  size_t worst = 0;
  double worst_error = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(wanted[i])) signal += wanted[i] * wanted[i];
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double error = std::isnan(got[i] - wanted[i]) ? INFINITY : std::abs(got[i] - wanted[i]);
    noise += error * error;
    if (error > worst_error) std::tie(worst, worst_error) = std::pair(i, error);
  }
  const double decibels = noise == 0 ? INFINITY : 10 * std::log10(signal / noise);
  if (is_float(dtype) ? decibels >= least_decibels(dtype, tolerance) : may_flip && worst_error <= 1)
    return std::nullopt;
  return fmt::format("{:.1f} dB; element {} of {} is {} for {}", decibels, worst, got.size(),
                     got[worst], wanted[worst]);
}

}  // namespace

std::optional<std::string> disagreement(std::span<const Tensor> results,
                                        std::span<const Tensor> expected, Tolerance tolerance) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto how = disagreement(results[i], expected[i], tolerance))
      return fmt::format("output {} ({}): {}", i, name_of(expected[i].dtype()), *how);
  }
  return std::nullopt;
}

}  // namespace quench
