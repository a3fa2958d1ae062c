#include "runtime/sampling.h"

#include <algorithm>
#include <cmath>
#include <cstring>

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

constexpr size_t kBlock = 128;

// Whether all of a whole block are at most `limit`.
bool is_below(const float* block, float limit) {
  using Floats = float __attribute__((vector_size(16)));
  using Masks = int32_t __attribute__((vector_size(16)));
  Masks below = {-1, -1, -1, -1};
#pragma GCC unroll 32
  for (size_t i = 0; i < kBlock; i += 4) {
    Floats four;
    std::memcpy(&four, block + i, sizeof(four));
    below &= four <= limit;
  }
  return (below[0] & below[1] & below[2] & below[3]) != 0;
}

// Or the first NaN. Few blocks hold a new record.
size_t likeliest(std::span<const float> logits) {
  constexpr size_t kAhead = 1024;
  constexpr size_t kLine = 16;
  size_t best = 0;
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, logits.size());
    // A GPU may have just written them, and the CPU's own prefetching stops at each page.
    for (size_t i = first + kAhead; i < std::min(end + kAhead, logits.size()); i += kLine)
      __builtin_prefetch(&logits[i]);
    if (end - first == kBlock && is_below(&logits[first], logits[best])) continue;
    for (size_t i = first; i < end; ++i) {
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
