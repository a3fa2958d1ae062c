#include "quant/errors/agreement.h"

#include <algorithm>
#include <cmath>

#include "base/arrays.h"

namespace quench {

std::optional<std::vector<int64_t>> top_classes(const Tensor& scores) {
  if (scores.rank() != 2 || scores.shape()[1] < 2 || !is_float(scores.dtype())) return std::nullopt;
  const std::vector<double> values = to_doubles(scores);
  std::vector<int64_t> classes;
  for (auto row = values.begin(); row != values.end(); row += scores.shape()[1]) {
    classes.push_back(std::max_element(row, row + scores.shape()[1]) - row);
  }
  return classes;
}

bool can_mask(const Tensor& mask, const Tensor& output) {
  return mask.rank() <= output.rank() &&
         std::equal(mask.shape().begin(), mask.shape().end(), output.shape().begin());
}

void ErrorEnergy::add(const Tensor& result, const Tensor& reference,
                      std::span<const int64_t> rows) {
  const Tensor all_got = cast(result, DType::kF32);
  const Tensor all_wanted = cast(reference, DType::kF32);
  const int64_t width = reference.rank() > 0 ? reference.shape().back() : 1;
  for (const int64_t row : rows) {
    const float* got = all_got.elements<float>().data() + row * width;
    const float* wanted = all_wanted.elements<float>().data() + row * width;
    double signal = 0;
    double error = 0;
    for (int64_t j = 0; j < width; ++j) {
      const double value = wanted[j];
      if (!std::isfinite(value)) continue;
      is_empty_ = false;
      signal += value * value;
      error += (got[j] - value) * (got[j] - value);
    }
    signal_ += signal;
    error_ += std::isnan(error) ? INFINITY : error;
  }
}

double ErrorEnergy::snr_db() const {
  return error_ == 0 ? INFINITY : 10 * std::log10(signal_ / error_);
}

void Agreement::add(const Tensor& result, const Tensor& reference, const Tensor* mask) {
  if (reference.size() == 0) return;
  const bool is_masked = mask != nullptr && can_mask(*mask, reference);
  was_masked_ = was_masked_ || is_masked;
  const std::vector<double> counts = is_masked ? to_doubles(*mask) : std::vector<double>{1};
  const std::vector<double> got = to_doubles(result);
  const std::vector<double> wanted = to_doubles(reference);
  const size_t per_position = got.size() / counts.size();
  const size_t per_sample = got.size() / (reference.rank() > 0 ? reference.shape()[0] : 1);

  for (size_t first = 0; first < got.size(); first += per_sample) {
    double dot = 0;
    double got_squares = 0;
    double wanted_squares = 0;
    for (size_t i = first; i < first + per_sample; ++i) {
      if (counts[i / per_position] == 0) continue;
      const bool is_finite = std::isfinite(got[i]) && std::isfinite(wanted[i]);
      const bool is_same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
      ++(is_finite || !is_same ? compared_ : not_finite_);
      if (!is_finite) {
        if (!is_same) error_ = INFINITY;
        continue;
      }
      dot += got[i] * wanted[i];
      got_squares += got[i] * got[i];
      wanted_squares += wanted[i] * wanted[i];
      error_ += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    }
    signal_ += wanted_squares;
    if (got_squares == 0 && wanted_squares == 0) continue;
    if (dot != 0) cosines_ += dot / std::sqrt(got_squares) / std::sqrt(wanted_squares);
    ++samples_;
  }

  if (const auto classes = top_classes(result)) {
    const std::vector<int64_t> wanted_classes = top_classes(reference).value_or(*classes);
    for (size_t i = 0; i < classes->size(); ++i)
      same_class_ += (*classes)[i] == wanted_classes[i] ? 1 : 0;
    classified_ += std::ssize(*classes);
  }
}

double Agreement::snr_db() const {
  return error_ == 0 ? INFINITY : 10 * std::log10(signal_ / error_);
}

std::optional<double> Agreement::top1_agreement() const {
  if (classified_ == 0) return std::nullopt;
  return static_cast<double>(same_class_) / static_cast<double>(classified_);
}

}  // namespace quench
