#include "runtime/sampling.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace quench {
namespace {

struct Choice {
  double weight;
  int64_t token;

  // The likeliest first, and of equals the lowest.
  bool operator<(const Choice& other) const {
    return weight > other.weight || (weight == other.weight && token < other.token);
  }
};

double total_of(std::span<const Choice> choices) {
  double total = 0;
  for (const Choice& choice : choices) total += choice.weight;
  return total;
}

// The fewest that have this share of the weight. Only as many are sorted as that takes.
void keep_nucleus(std::vector<Choice>& choices, double share) {
  double left = share * total_of(choices);
  for (size_t sorted = 0, i = 0; i < choices.size(); ++i) {
    if (i == sorted) {
      sorted = std::min(choices.size(), 64 + 8 * sorted);
      std::partial_sort(choices.begin() + i, choices.begin() + sorted, choices.end());
    }
    left -= choices[i].weight;
    if (left <= 0) return choices.resize(i + 1);
  }
}

// Or the first NaN. Few blocks hold a new record, and the test for that is vectorized.
size_t likeliest(std::span<const float> logits) {
  constexpr size_t kBlock = 128;
  size_t best = 0;
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, logits.size());
    const float largest = logits[best];
    unsigned behind = 0;
    for (size_t i = first; i < end; ++i) behind += logits[i] <= largest ? 1 : 0;
    for (size_t i = first; i < end && behind < end - first; ++i) {
      if (std::isnan(logits[i])) return i;
      if (logits[i] > logits[best]) best = i;
    }
  }
  return best;
}

}  // namespace

void check_sampling(const GenerateOptions& options) {
  const auto need = [](bool holds, std::string_view message) {
    if (!holds) fail(ErrorCode::kInvalidArgument, "{}", message);
  };
  need(options.max_new_tokens >= 0, "max_new_tokens cannot be negative");
  need(options.temperature >= 0 && std::isfinite(options.temperature),
       "temperature must be a positive number, or 0 for the likeliest token");
  need(options.top_k >= 0, "top_k must be a positive count, or 0 for all tokens");
  need(options.top_p > 0 && options.top_p <= 1, "top_p must be above 0 and at most 1");
}

int64_t sample_token(std::span<const float> logits, const GenerateOptions& options,
                     std::mt19937_64& random) {
  const size_t best = likeliest(logits);
  const float largest = logits[best];
  if (!std::isfinite(largest)) fail(ErrorCode::kInvalidInput, "the model's logits are {}", largest);
  if (options.temperature == 0) return static_cast<int64_t>(best);

  // What is further below the best has less than a billionth of its weight.
  constexpr double kReach = 21;
  std::vector<Choice> choices;
  for (size_t i = 0; i < logits.size(); ++i) {
    const double lead = (double{largest} - logits[i]) / options.temperature;
    if (lead < kReach) choices.push_back({-lead, static_cast<int64_t>(i)});
  }
  if (options.top_k > 0 && options.top_k < std::ssize(choices)) {
    std::partial_sort(choices.begin(), choices.begin() + options.top_k, choices.end());
    choices.resize(options.top_k);
  }
  for (Choice& choice : choices) choice.weight = std::exp(choice.weight);
  if (options.top_p < 1) keep_nucleus(choices, options.top_p);
  double left = static_cast<double>(random() >> 11) * 0x1p-53 * total_of(choices);
  for (const Choice& choice : choices) {
    left -= choice.weight;
    if (left < 0) return choice.token;
  }
  return static_cast<int64_t>(best);
}

}  // namespace quench
