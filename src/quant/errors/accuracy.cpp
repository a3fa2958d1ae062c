#include "quant/errors/accuracy.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "quant/errors/agreement.h"

namespace quench {
namespace {

// The standard normal distribution has 95% within this.
constexpr double kZ = 1.959963984540054;

}  // namespace

Estimate share_of(double count, double samples) {
  const double total = samples + kZ * kZ;
  const double centre = (count + kZ * kZ / 2) / total;
  const double reach = kZ * std::sqrt(count * (samples - count) / samples + kZ * kZ / 4) / total;
  return {count / samples, std::max(centre - reach, 0.0), std::min(centre + reach, 1.0)};
}

// Half a sample is added to each of the four outcomes, or models that never disagree would seem
// certain never to do so.
Estimate change_of(double gained, double lost, double samples) {
  const double total = samples + 2;
  const double centre = (gained - lost) / total;
  const double reach = kZ * std::sqrt(gained + lost + 1 - centre * (gained - lost)) / total;
  return {(gained - lost) / samples, std::max(centre - reach, -1.0), std::min(centre + reach, 1.0)};
}

void AccuracyCounts::add(const Tensor& scores, const Tensor& reference_scores,
                         std::span<const int64_t> labels) {
  const std::vector<int64_t> classes = top_classes(scores).value();
  const std::vector<int64_t> others =
      top_classes(reference_scores).value_or(Extents(labels.size(), -1));
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0 || labels[i] >= scores.shape()[1]) {
      fail(ErrorCode::kInvalidInput, "there is a label {}, but the model has {} classes", labels[i],
           scores.shape()[1]);
    }
    if (classes[i] == labels[i]) {
      ++(others[i] == labels[i] ? both_ : only_model_);
    } else if (others[i] == labels[i]) {
      ++only_reference_;
    }
    ++samples_;
  }
}

Accuracy AccuracyCounts::estimates() const {
  return {share_of(both_ + only_model_, samples_), share_of(both_ + only_reference_, samples_),
          change_of(only_model_, only_reference_, samples_)};
}

}  // namespace quench
