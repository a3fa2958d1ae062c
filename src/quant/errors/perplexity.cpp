#include "quant/errors/perplexity.h"

#include <algorithm>
#include <cmath>

#include "base/arrays.h"

namespace quench {
namespace {

// What to subtract from the logits for their log-probabilities.
double log_partition(std::span<const float> logits, float largest) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

}  // namespace

void Predictions::add(const Tensor& logits, const Tensor& reference, const Tensor& tokens,
                      const Tensor* mask) {
  const Tensor own = cast(logits, DType::kF32);
  const Tensor exact = cast(reference, DType::kF32);
  const std::vector<int64_t> ids = to_integers(tokens);
  const std::vector<double> is_real =
      mask != nullptr ? to_doubles(*mask) : std::vector<double>(ids.size(), 1);
  const int64_t length = tokens.shape()[1];
  const int64_t vocabulary = logits.shape()[2];
  for (int64_t i = 0; i + 1 < std::ssize(ids); ++i) {
    const int64_t next = ids[i + 1];
    if ((i + 1) % length == 0 || is_real[i] == 0 || is_real[i + 1] == 0 || next < 0 ||
        next >= vocabulary)
      continue;
    const std::span<const float> q = own.elements<float>().subspan(i * vocabulary, vocabulary);
    const std::span<const float> p = exact.elements<float>().subspan(i * vocabulary, vocabulary);
    const auto q_best = std::ranges::max_element(q);
    const auto p_best = std::ranges::max_element(p);
    double p_sum = 0;
    double lead = 0;
    for (int64_t k = 0; k < vocabulary; ++k) {
      const double weight = std::exp(p[k] - *p_best);
      p_sum += weight;
      if (weight > 0) lead += weight * (p[k] - q[k]);
    }
    const double p_shift = *p_best + std::log(p_sum);
    const double q_shift = log_partition(q, *q_best);
    ++count_;
    same_tokens_ += q_best - q.begin() == p_best - p.begin() ? 1 : 0;
    surprise_ += q_shift - q[next];
    reference_surprise_ += p_shift - p[next];
    divergence_ += lead / p_sum + q_shift - p_shift;
  }
}

std::optional<Perplexity> Predictions::figures() const {
  if (count_ == 0) return std::nullopt;
  const auto mean = [&](double sum) { return sum / static_cast<double>(count_); };
  return Perplexity{std::exp(mean(surprise_)), std::exp(mean(reference_surprise_)),
                    mean(divergence_), mean(static_cast<double>(same_tokens_)), count_};
}

}  // namespace quench
